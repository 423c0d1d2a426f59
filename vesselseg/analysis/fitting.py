"""Fit smooth centrelines and radii to a mask's wall, to a fraction of a voxel."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import solveh_banded

from vesselseg.analysis.graph import Segment, unit
from vesselseg.analysis.skeleton import quick_tree
from vesselseg.analysis.voxels import FACE_STEPS, VoxelSet, within
from vesselseg.geometry.grid import Grid

_ROUNDS = 3
_GAIN = 1.5  # 2 would centre a circle in one step, but would overshoot between two flat walls
_INERTIA = 0.05  # the weight of a point's old place, against 1 for a full ring of wall
_SMOOTHING_VOXELS = 1.3
_SMOOTHING_RADII = 0.7


@dataclass(frozen=True)
class Wall:
    """The faces between vessel and background: centres (N, 3), and outward normals times area."""

    points: np.ndarray
    normals: np.ndarray


def wall_of(vessel: VoxelSet, grid: Grid) -> Wall:
    """Where the scan's edge cuts a vessel there is no wall."""
    points, steps = [], []
    for step in FACE_STEPS:
        inner = vessel.points_of(vessel.exposed(step))
        points.append(inner[within(inner + step, grid.shape)] + step / 2)
        steps.append(np.broadcast_to(step, points[-1].shape))
    normals = np.concatenate(steps) @ np.linalg.inv(grid.affine[:3, :3]) * grid.voxel_volume
    return Wall(grid.to_patient(np.concatenate(points)), normals)


def nearest_spheres(centres: np.ndarray, radii: np.ndarray, points: np.ndarray) -> np.ndarray:
    """For each point the sphere of least d² − r², so that a thin vessel takes no part of a thick one."""
    lifted = np.column_stack([centres, np.sqrt((radii**2).max() - radii**2)])
    return quick_tree(lifted).query(np.column_stack([points, np.zeros(len(points))]))[1]


def fit_to_wall(segments: list[Segment], wall: Wall, voxel: float) -> list[Segment]:
    """Move evenly spaced points to the centres of the circles that best fit the wall around them."""
    chains = _Chains(segments, voxel)
    points = chains.smooth(np.concatenate([segment.points for segment in segments]))
    radii = chains.smooth(np.concatenate([segment.radii for segment in segments]), order=1)
    for _ in range(_ROUNDS):
        owners, offsets, areas = _rings(chains, points, radii, wall, voxel)
        weights = areas / (2 * np.pi * radii * chains.steps)[owners]
        totals = np.bincount(owners, weights, len(points)) + _INERTIA
        distances = np.linalg.norm(offsets, axis=1)
        growth = np.bincount(owners, weights * (distances - radii[owners]), len(points)) / totals
        radii = chains.smooth(radii + growth, totals, order=1)
        pulls = unit(offsets).T * weights * (distances - radii[owners])
        shifts = np.stack([np.bincount(owners, pull, len(points)) / totals for pull in pulls], axis=1)
        points = chains.smooth(points + _GAIN * shifts, totals)
    parts = zip(
        segments, np.split(points, chains.firsts[1:]), np.split(radii, chains.firsts[1:]), strict=True
    )
    return [replace(segment, points=path, radii=widths) for segment, path, widths in parts]


class _Chains:
    """The points of all segments in one array, so that one banded solve smooths them all."""

    def __init__(self, segments: list[Segment], voxel: float) -> None:
        counts = np.array([len(segment.points) for segment in segments])
        self.lasts = counts.cumsum() - 1
        self.firsts = self.lasts + 1 - counts
        self._numbers = np.repeat(np.arange(len(segments)), counts)
        steps = np.array([segment.length for segment in segments]) / (counts - 1)
        self.steps = steps.clip(min=voxel / 20)[self._numbers]
        widths = np.array([_SMOOTHING_RADII * segment.radii.mean() for segment in segments])
        self._reach = widths.clip(min=_SMOOTHING_VOXELS * voxel)[self._numbers] / self.steps

    def smooth(self, values: np.ndarray, weights: np.ndarray | None = None, *, order: int = 2) -> np.ndarray:
        """Whittaker's smoother. Order 2, for paths, hardly shortens a bend. Order 1 reaches half as far."""
        stencil = np.diff(np.eye(order + 1), order, axis=0)[0]
        count = len(values) - order
        stiffness = (self._reach[order:] * order / 2) ** (2 * order) * (
            self._numbers[order:] == self._numbers[:count]
        )
        weights = np.ones(len(values)) if weights is None else weights
        bands = np.zeros((order + 1, len(values)))
        bands[0] = weights
        for row, column in zip(*np.tril_indices(order + 1), strict=True):
            bands[row - column, column : column + count] += stiffness * stencil[row] * stencil[column]
        return solveh_banded(bands, (values.T * weights).T, lower=True)

    def tangents(self, points: np.ndarray) -> np.ndarray:
        at = np.arange(len(points))
        ahead, behind = (
            np.minimum(at + 1, self.lasts[self._numbers]),
            np.maximum(at - 1, self.firsts[self._numbers]),
        )
        return unit(points[ahead] - points[behind])


def _rings(
    chains: _Chains, points: np.ndarray, radii: np.ndarray, wall: Wall, voxel: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each face beside a segment: its point, its offset across, and its area seen from there."""
    owners = nearest_spheres(points, radii, wall.points)
    offsets, tangents = wall.points - points[owners], chains.tangents(points)[owners]
    along = (offsets * tangents).sum(axis=1)
    offsets -= along[:, None] * tangents
    outward = np.zeros(len(points))
    outward[chains.firsts], outward[chains.lasts] = -1, 1
    beside = along * outward[owners] <= chains.steps[owners] / 2
    beside &= np.linalg.norm(offsets, axis=1) <= 2.5 * radii[owners] + voxel
    areas = (wall.normals * unit(offsets)).sum(axis=1).clip(min=0)  # a neighbour's wall faces the other way
    return owners[beside], offsets[beside], areas[beside]
