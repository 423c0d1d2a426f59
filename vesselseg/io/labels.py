"""Reading label maps, checked against a dataset's classes and put on their image's grid."""

import os
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from vesselseg.errors import InputError
from vesselseg.geometry.grid import Grid
from vesselseg.io.alignment import align
from vesselseg.io.classes import HIGHEST_CLASS, Labels
from vesselseg.io.files import PathLike, naming
from vesselseg.io.formats.registry import format_of
from vesselseg.io.formats.slicer import read_segmentation, read_segments, read_union
from vesselseg.io.scans import IN_MEMORY, Scan, as_scan, read_scan
from vesselseg.io.voxels import pieces

_WHITE = (255, 65535)  # how image editors store a binary mask
_ROUNDING = 0.01
_FEW_CLASSES = 16
_GREY = (
    "It holds grey values, not class numbers. Either it was interpolated (resample labels with nearest "
    "neighbour), or image and label are swapped."
)


def read_labels(
    path: PathLike,
    *,
    labels: Labels | None = None,
    onto: Grid | None = None,
    like: Grid | None = None,
    needs_zero: bool = True,
) -> Scan:
    """Read a label map, with the file's own class numbers.

    A 0/255 mask holds the one class, and Slicer's segments are matched to `labels` by name.

    Parameters
    ----------
    path : str or Path
        As for `read_scan`.
    labels : Labels, optional
        The classes that it may hold. In a file with no 0, its commonest value is the background if that
        is not declared.
    onto : Grid, optional
        Its scan's grid, on which it is put without interpolation.
    like : Grid, optional
        In place of `onto`: the grid for a file that holds no position, as in `read_scan`.
    needs_zero : bool
        Without `labels`, refuse a file whose background seems to have another number than 0.

    Returns
    -------
    Scan
        Voxels (i, j, k) of the smallest unsigned integer type.
    """
    format_of(path)
    with naming(path):
        if segments := read_segments(Path(path)):
            return _on_grid(Scan(*read_segmentation(Path(path), segments, labels)), onto)
    scan = read_scan(path, like=onto or like)
    with naming(path):
        scan = _checked(scan, labels, onto)
        if needs_zero and labels is None and scan.voxels.min():
            check_background(count_classes(scan.voxels), scan.voxels.size)
        return scan


def check_background(counts: dict[int, int], size: int) -> None:
    """Refuse a label map of `size` voxels with no 0, given its `count_classes`. ilastik saves such maps."""
    if len(counts) > 1 and sum(counts.values()) == size:
        value = max(counts, key=counts.__getitem__)
        raise InputError(
            f"No voxel is 0, and {counts[value] / size:.0%} hold the value {value}. If that is the "
            f'background, name it: --background {value} in plan-and-preprocess, or "background": {value} '
            "among the labels of a dataset.json. In measure, name the vessels with --classes."
        )


def as_labels(
    source: Any, affine: np.ndarray | None = None, *, labels: Labels | None = None, onto: Grid | None = None
) -> Scan:
    """`read_labels` for whatever `as_scan` takes. An array without an affine is taken to lie on `onto`."""
    if isinstance(source, str | os.PathLike) and affine is None:
        return read_labels(source, labels=labels, onto=onto)
    if isinstance(source, np.ndarray) and affine is None and onto and source.shape == tuple(onto.shape):
        affine = onto.affine
    scan = as_scan(source, affine)
    with naming(IN_MEMORY):
        return _checked(scan, labels, onto)


def read_mask(path: PathLike, onto: Grid) -> np.ndarray:
    """Where a label map is not background, as booleans on `onto`."""
    format_of(path)
    with naming(path):
        if read_segments(Path(path)):
            return _on_grid(Scan(*read_union(Path(path))), onto).voxels
    return read_labels(path, onto=onto).voxels != 0


def count_classes(voxels: np.ndarray) -> dict[int, int]:
    """The voxel count of each class number but 0 that occurs, in rising order."""
    counts: Counter[int] = Counter()
    for piece in pieces(voxels):
        tally = np.bincount(piece[piece != 0])
        counts.update({int(value): int(tally[value]) for value in np.flatnonzero(tally)})
    return dict(sorted(counts.items()))


def _checked(scan: Scan, labels: Labels | None, onto: Grid | None) -> Scan:
    return _on_grid(Scan(_class_numbers(scan.voxels, labels), scan.grid), onto)


def _on_grid(scan: Scan, onto: Grid | None) -> Scan:
    return scan if onto is None else Scan(align(scan.voxels, scan.grid, onto, may_be_cropped=True), onto)


def _class_numbers(stored: np.ndarray, labels: Labels | None) -> np.ndarray:
    voxels, highest = _whole_numbers(stored)
    declared = set(labels.names.values()) if labels else set()
    if declared.issuperset(range(highest + 1)) or (labels is None and highest <= _FEW_CLASSES):
        return voxels
    counts = count_classes(voxels)
    classes = list(labels.foreground.values()) if labels else [1]
    if len(counts) == len(classes) == 1 and highest in _WHITE and highest not in declared:
        return (voxels != 0) * np.min_scalar_type(classes[0]).type(classes[0])
    undeclared = {value: count for value, count in counts.items() if value not in declared}
    if labels and len(undeclared) == 1 and sum(counts.values()) == voxels.size:
        [(background, count)] = undeclared.items()
        if count == max(counts.values()):
            return voxels * (voxels != background)
    if len(undeclared) > _FEW_CLASSES and _is_speckled(voxels, sum(counts.values())):
        raise InputError(_GREY)
    if labels and undeclared:
        found = ", ".join(f"{value} ({count} voxels)" for value, count in list(undeclared.items())[:8])
        raise InputError(
            f"It holds values that are not declared: {found}{', ...' if len(undeclared) > 8 else ''}. "
            f"Declared are {', '.join(map(str, sorted(declared)))}. Correct the file or the list of labels."
        )
    return voxels


def _whole_numbers(stored: np.ndarray) -> tuple[np.ndarray, int]:
    """The values in the smallest unsigned dtype that holds them, and the highest one."""
    lowest, highest = 0 if stored.dtype.kind == "u" else float(stored.min()), float(stored.max())
    if not (lowest >= -_ROUNDING and highest <= HIGHEST_CLASS):
        raise InputError(
            f"It holds values from {lowest:g} to {highest:g}, but class numbers go from 0 to "
            f"{HIGHEST_CLASS}. Check that image and label are not swapped."
        )
    dtype = np.min_scalar_type(round(highest))
    if stored.dtype.kind != "f":
        return stored.astype(dtype, copy=False), round(highest)
    voxels = np.empty_like(stored, dtype)
    for piece, target in zip(pieces(stored), pieces(voxels), strict=True):
        rounded = np.rint(piece)
        if np.abs(piece - rounded).max() > _ROUNDING:
            raise InputError(_GREY)
        target[:] = rounded
    return voxels, round(highest)


def _is_speckled(voxels: np.ndarray, labelled: int) -> bool:
    """Whether most values lie scattered, as grey values do, and not side by side, as a class does."""
    flat = voxels.ravel(order="F")
    step, start, samples = 1 + labelled // 100_000, 0, []
    for piece in pieces(flat):
        samples.append(start + np.flatnonzero(piece != 0)[::step].copy())
        start += piece.size
    sample = np.concatenate(samples)
    strides = np.cumprod([1, *voxels.shape[:2]])
    neighbours = flat.take(sample[:, None] + np.concatenate([strides, -strides]), mode="wrap")
    values = flat[sample]
    totals, alike = np.bincount(values), np.bincount(values, (neighbours == values[:, None]).mean(axis=1))
    return bool(np.median(alike[totals > 0] / totals[totals > 0]) < 0.25)
