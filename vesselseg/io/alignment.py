"""Putting a volume on another's grid without interpolation, or refusing to."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from vesselseg.errors import InputError
from vesselseg.geometry.grid import Grid
from vesselseg.geometry.orientation import nearest_layout
from vesselseg.io.formats.headers import TOLERANCE, corner_shifts


def align(voxels: np.ndarray, grid: Grid, onto: Grid, *, may_be_cropped: bool = False) -> np.ndarray:
    """`voxels` of `grid` as an array on `onto`, which may order and flip its axes otherwise.

    With `may_be_cropped` they may fill any box of that lattice: the rest is 0, and only 0 may be cut off.
    """
    if may_be_cropped and voxels.size == 1 and not voxels.any():  # Slicer's empty segmentation lies anywhere
        return np.zeros(onto.shape, voxels.dtype, order="F")
    try:
        return _aligned(voxels, grid, onto, may_be_cropped)
    except InputError:
        pairs = [(one, onto) for one in _readings(grid)] + [(grid, other) for other in _readings(onto)]
        for one, other in pairs:
            with suppress(InputError):
                return _aligned(voxels, one, other, may_be_cropped)
        raise


def _is_placed(grid: Grid) -> bool:
    return grid.stored is None or grid.stored.is_placed


def _readings(grid: Grid) -> list[Grid]:
    """Where other programs put a scan that holds no position, and so where they save its labels."""
    if _is_placed(grid):
        return []
    spacing = np.array(grid.spacing)
    by_itk, by_nibabel = np.diag([*spacing * (-1, -1, 1), 1]), np.diag([*spacing * (-1, 1, 1), 1])
    by_nibabel[:3, 3] = -by_nibabel[:3, :3] @ np.subtract(grid.shape, 1) / 2
    return [replace(grid, affine=affine) for affine in (by_itk, by_nibabel)]


def _aligned(voxels: np.ndarray, grid: Grid, onto: Grid, may_be_cropped: bool) -> np.ndarray:
    to_onto = np.linalg.solve(onto.affine, grid.affine)
    layout = nearest_layout(to_onto, np.eye(4))
    if not _is_placed(grid) and _is_placed(onto) and (np.diag(to_onto)[:3] < 0).any():
        raise InputError(
            "It holds no position, so it may be mirrored against its image. Save it as NIfTI, with the "
            "image's header."
        )
    turned, to_onto = layout.apply(voxels), layout.apply_to_affine(to_onto, grid.shape)
    is_box = may_be_cropped and turned.shape != tuple(onto.shape)
    exact = np.eye(4)
    exact[:3, 3] = np.round(to_onto[:3, 3]) if is_box else 0
    shifts = corner_shifts(turned.shape, to_onto, exact)
    if np.abs(shifts).max() > TOLERANCE or not (is_box or turned.shape == tuple(onto.shape)):
        gap = np.linalg.norm(shifts @ onto.affine[:3, :3].T, axis=1).max()
        raise InputError(
            f"Its grid ({_described(grid)}) is not that of its image ({_described(onto)}): its voxels lie "
            f"up to {gap:.3g} mm off. Check that the files belong together, or resample it onto the image."
        )
    return _pasted(turned, exact[:3, 3].astype(int), onto) if is_box else turned


def _pasted(box: np.ndarray, start: np.ndarray, onto: Grid) -> np.ndarray:
    low, high = np.clip(start, 0, onto.shape), np.clip(start + box.shape, 0, onto.shape)
    inside = box[tuple(map(slice, low - start, high - start, strict=True))]
    if inside.size < box.size and (lost := np.count_nonzero(box) - np.count_nonzero(inside)):
        raise InputError(
            f"{lost} of its labelled voxels lie outside the grid of its image ({_described(onto)}). "
            "Check that the files belong together, or crop it to the image."
        )
    whole = np.zeros(onto.shape, box.dtype, order="F")
    whole[tuple(map(slice, low, high, strict=True))] = inside
    return whole


def _described(grid: Grid) -> str:
    return f"{'×'.join(map(str, grid.shape))} voxels of {'×'.join(f'{mm:.4g}' for mm in grid.spacing)} mm"
