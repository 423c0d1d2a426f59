"""Rotating, scaling and bending patches: drawn on the host, applied in one batch on the device."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from scipy.spatial.transform import Rotation
from torch import Tensor

from vesselseg.planners.plan import Plan
from vesselseg.preprocessing.targets import CLASS_BITS, IGNORED
from vesselseg.trainers.settings import Settings

_CONTROL_POINTS = 3  # per axis of a patch
_KNOT_DISTANCE = 5  # times the largest shift. Closer knots fold the tissue. TorchIO's are as far on a head.


@dataclass(frozen=True)
class Warps:
    """Per patch, where each of its voxels comes from, as an offset from the centre in (z, y, x) voxels."""

    matrices: np.ndarray  # (N, 3, 3)
    bends: np.ndarray | None  # (N, 3, 3, 3, 3): shifts at the control points

    def keeps_planes(self) -> bool:
        along_z = np.concatenate([self.matrices[:, 0], self.matrices[:, :, 0]])
        return self.bends is None and np.allclose(along_z, [1, 0, 0])

    def source_size(self, patch: Sequence[int]) -> np.ndarray:
        """The smallest crop, from the patch's size up, that holds all that any of the patches needs."""
        half = (np.abs(self.matrices) @ ((np.array(patch) - 1) / 2)).max(axis=0)
        if self.bends is not None:
            half += np.abs(self.bends).max(axis=(0, 2, 3, 4))
        # As odd or even as the patch, so that an axis that is left alone is not interpolated.
        return patch + 2 * np.ceil(half - (np.array(patch) - 1) / 2 - 1e-6).clip(0).astype(int)


def draw_warps(random: np.random.Generator, count: int, plan: Plan, settings: Settings) -> Warps:
    spacing, patch = np.array(plan.preprocessing.spacing_mm), settings.patch_size
    extent = spacing * patch
    angles = random.normal(0, settings.rotation, (count, 3))
    free = np.ones(3)
    if spacing.max() > 3 * spacing.min() or extent.max() > 3 * extent.min():
        # Thick slices and thin stacks turn only in their plane, where they can turn freely.
        normal = spacing.argmax() if spacing.max() > 3 * spacing.min() else extent.argmin()
        free[normal] = 0
        if plan.mirror_axes and settings.rotation:
            angles = random.uniform(-np.pi, np.pi, (count, 1))
        angles = (1 - free) * angles
    rotations = Rotation.from_rotvec(angles).as_matrix() * spacing / spacing[:, None]
    # Mostly all axes alike, as calibre varies; partly each on its own, as spacings do.
    stretch = 0.7 * random.uniform(-1, 1, (count, 1)) + 0.3 * random.uniform(-1, 1, (count, 3))
    scales = np.power(np.maximum(plan.preprocessing.tolerance, settings.scale_range), stretch * free)
    bends = None
    if settings.elastic_mm:
        bends = _elastic_shifts(random, count, extent, settings.elastic_mm)
        bends *= (free / spacing).reshape(3, 1, 1, 1)
    return Warps(rotations * scales[:, None, :], bends)


def _elastic_shifts(
    random: np.random.Generator, count: int, extent: np.ndarray, largest_mm: float
) -> np.ndarray:
    """Shifts in mm at each patch's control points. A small patch lies somewhere within a wider field."""
    knots = np.linspace(0, 1, _CONTROL_POINTS)
    shifts = random.uniform(-largest_mm, largest_mm, (count, 3, *[_CONTROL_POINTS] * 3))
    for share in np.minimum(extent / (_KNOT_DISTANCE * largest_mm * (_CONTROL_POINTS - 1)), 1):
        places = random.uniform(0, 1 - share, (count, 1)) + share * knots
        weights = (1 - np.abs(places[..., None] - knots) * (_CONTROL_POINTS - 1)).clip(0)
        shifts = np.einsum("npk,nckab->ncabp", weights, shifts)  # the finished axis goes last
    return shifts


def sampling_grid(warps: Warps, patch: Sequence[int], source: Sequence[int], device: torch.device) -> Tensor:
    """The grid (N, Z, Y, X, 3) that `grid_sample` takes, or (N, Y, X, 2) if all planes move alike."""

    def in_grid_units(offsets: np.ndarray) -> Tensor:
        scaled = np.moveaxis(offsets, 1, -1) * 2 / np.array(source)
        return torch.from_numpy(scaled[..., ::-1].astype(np.float32)).to(device, non_blocking=True)

    columns = in_grid_units(warps.matrices)[:, :, None, None, None]
    z, y, x = (torch.arange(size, device=device) - (size - 1) / 2 for size in patch)
    if warps.keeps_planes():  # which is several times faster
        return (columns[:, 1] * y.view(-1, 1, 1) + columns[:, 2] * x.view(-1, 1))[:, 0, ..., :2]
    grid = (
        columns[:, 0] * z.view(-1, 1, 1, 1) + columns[:, 1] * y.view(-1, 1, 1) + columns[:, 2] * x.view(-1, 1)
    )
    if warps.bends is not None:
        bends = in_grid_units(warps.bends).movedim(-1, 1)
        grid += F.interpolate(bends, tuple(patch), mode="trilinear", align_corners=True).movedim(1, -1)
    return grid


def warp_images(images: Tensor, grid: Tensor, mode: str = "bilinear", outside: str = "zeros") -> Tensor:
    if grid.ndim == 5:
        return F.grid_sample(images, grid, mode, outside, align_corners=False)
    planes = F.grid_sample(images.flatten(1, 2), grid, mode, outside, align_corners=False)
    return planes.unflatten(1, images.shape[1:3])


def warp_labelled(images: Tensor, codes: Tensor, grid: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """A vessel's outline is interpolated like the image: nearest neighbours would fray thin vessels."""
    indices = codes & CLASS_BITS
    warped = warp_images(torch.cat([images, (indices > 0) & (indices != IGNORED)], dim=1), grid)
    nearest = warp_images(codes.float(), grid, "nearest", "border").to(torch.uint8)
    fringe = 1 if classes == 1 else IGNORED  # inside the outline, but nearest to a background voxel
    inside = nearest.masked_fill(nearest == 0, fringe)
    return warped[:, :-1], inside * ((warped[:, -1:] >= 0.5) | (nearest == IGNORED))
