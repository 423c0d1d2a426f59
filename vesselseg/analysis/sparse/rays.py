"""Rays that fan out across a vessel from its centreline, and how far they run in a mask."""

import numpy as np
from scipy.ndimage import map_coordinates

from vesselseg.analysis.sparse.arrays import norm, unit
from vesselseg.analysis.sparse.voxels import VoxelSet
from vesselseg.geometry.grid import Grid

RAYS = 16  # in a fan: they give the area of an ellipse of 3 to 1 within 1%
_ANGLES = 2 * np.pi * (np.arange(RAYS) + 0.5) / RAYS
FAN = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])  # the rays' directions in their own plane

_STEP = 0.5  # voxels
_BATCH = 2048  # fans cast at once, which bounds the memory


def planes_across(tangents: np.ndarray) -> np.ndarray:
    """Two unit vectors (N, 2, 3) at right angles to each other and to each of the `tangents` (N, 3)."""
    tangents = np.where(norm(tangents)[:, None] > 0, tangents, (1.0, 0, 0))
    first = unit(np.cross(tangents, np.eye(3)[np.abs(tangents).round(6).argmin(axis=1)]))
    return np.stack([first, np.cross(tangents, first)], axis=1)


def voxel_size_in(planes: np.ndarray, grid: Grid) -> np.ndarray:
    """The size (N,) in mm that a voxel has in each of the `planes` (N, 2, 3), as a root mean square."""
    return np.sqrt(((planes @ grid.affine[:3, :3]) ** 2).sum(axis=(1, 2)) / 2)


def interpolate(volume: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """The trilinear values (...) at fractional `indices` (3, ...). Beyond the edge, the edge's go on."""
    return map_coordinates(volume, indices, np.float32, order=1, mode="nearest")


def mask_walls(
    vessel: VoxelSet, grid: Grid, centres: np.ndarray, planes: np.ndarray, limits: np.ndarray
) -> np.ndarray:
    """The distance (N, RAYS) in mm from `centres` (N, 3) to the wall, in `planes`, up to `limits` (N,).

    It is the radius of a sector with the area that the interpolated mask has along the ray. Unlike the
    contour at one half, that does not shrink a thin vessel.
    """
    to_index = np.linalg.inv(grid.affine[:3, :3]).T
    starts = (centres - grid.affine[:3, 3]) @ to_index - vessel.origin
    walls = np.zeros((len(centres), RAYS))
    for first in range(0, len(centres), _BATCH):
        batch = slice(first, first + _BATCH)
        headings = (FAN @ planes[batch] @ to_index).reshape(-1, 3)
        steps = _STEP / norm(headings)
        covered = _march(
            vessel.box.view(np.uint8),
            np.repeat(starts[batch], RAYS, axis=0).T,
            headings.T * steps,
            np.repeat(limits[batch], RAYS) / steps,
        )
        walls[batch] = (np.sqrt(covered) * steps).reshape(-1, RAYS)
    return walls


def half_widths(
    vessel: VoxelSet, grid: Grid, places: np.ndarray, tangents: np.ndarray, limits: np.ndarray
) -> np.ndarray:
    """Half the mask's greatest width (N,) in mm through `places` (N, 3) and across `tangents` (N, 3)."""
    walls = mask_walls(vessel, grid, places, planes_across(tangents), limits)
    return (walls[:, : RAYS // 2] + walls[:, RAYS // 2 :]).max(axis=1) / 2


def _march(mask: np.ndarray, starts: np.ndarray, steps: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """The integral of mask × d(distance²) along each ray, in steps, until it has left its vessel."""
    covered, rays = np.zeros(len(limits)), np.arange(len(limits))
    peaks, before, distance = np.zeros(len(rays), np.float32), np.zeros(len(rays), np.float32), 0.5
    while len(rays):
        values = interpolate(mask, starts.take(rays, axis=1) + distance * steps.take(rays, axis=1))
        values[(before < peaks / 2) & (values > before)] = 0  # it rises again in a neighbouring vessel
        covered[rays] += 2 * distance * values
        peaks, distance = np.maximum(peaks, values), distance + 1
        has_yet_to_enter = (peaks == 0) & (3 * distance < limits[rays])  # from beside an eccentric lumen
        goes_on = ((values > 0) | has_yet_to_enter) & (distance < limits[rays])
        rays, peaks, before = rays[goes_on], peaks[goes_on], values[goes_on]
    return covered
