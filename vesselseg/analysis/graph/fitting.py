"""Fit smooth centrelines and radii to a mask's wall, to a fraction of a voxel."""

from dataclasses import replace

import numpy as np

from vesselseg.analysis.graph.smoothing import smooth_along
from vesselseg.analysis.graph.structure import Graph
from vesselseg.analysis.sparse.arrays import dot, norm, sums_by, unit
from vesselseg.analysis.sparse.voxels import FACE_STEPS, VoxelSet
from vesselseg.geometry.grid import Grid

# Tuned on the tubes, helices and forks of benchmarks/measure.py.
_ROUNDS = 3
_GAIN = 1.5  # 2 would centre a circle in one step, but would overshoot between two flat walls
_INERTIA = 0.05  # the weight of a point's old place, against 1 for a full ring of wall
_SMOOTHING_VOXELS = 1.3  # the least reach of the smoothing: less leaves voxel steps in the length
_SMOOTHING_RADII = 0.7  # its reach in a wide vessel: more cuts the corners of bends


def fit_to_wall(graph: Graph, vessel: VoxelSet, grid: Grid) -> tuple[Graph, np.ndarray]:
    """Move evenly spaced points to the centres of the circles that best fit the wall around them.

    Also gives the point that owns each of the vessel's voxels.
    """
    chains = _Chains(graph, max(grid.spacing))
    points, radii = chains.smooth(graph.points), chains.smooth(graph.radii, order=1)
    indices = vessel.points()
    voxel_owners = replace(graph, points=points, radii=radii).owners(grid.to_patient(indices))
    wall = _Wall(vessel, indices, voxel_owners, grid)
    for _ in range(_ROUNDS):
        directions, distances, areas = wall.rings(chains, points, radii)
        owners = wall.owners
        weights = areas / (2 * np.pi * radii * chains.steps)[owners]
        totals = np.bincount(owners, weights, len(points)) + _INERTIA
        growth = np.bincount(owners, weights * (distances - radii[owners]), len(points)) / totals
        radii = chains.smooth(radii + growth, totals, order=1)
        pulls = directions * (weights * (distances - radii[owners]))[:, None]
        points = chains.smooth(points + _GAIN * sums_by(owners, pulls, len(points)) / totals[:, None], totals)
    return replace(graph, points=points, radii=radii), voxel_owners


class _Chains:
    """The segments as chains of points, each smoothed over a reach that suits its radius."""

    def __init__(self, graph: Graph, voxel: float) -> None:
        self._graph, segments = graph, graph.segments
        self.firsts, self.lasts = graph.firsts[segments], graph.lasts[segments]
        self.steps = (graph.lengths / (graph.counts - 1)).clip(min=voxel / 20)[segments]
        widths = (_SMOOTHING_RADII * graph.mean_radii).clip(min=_SMOOTHING_VOXELS * voxel)
        self._reach = widths[segments] / self.steps

    def smooth(self, values: np.ndarray, weights: np.ndarray | None = None, *, order: int = 2) -> np.ndarray:
        return smooth_along(self._graph, values, self._reach, weights, order=order)

    def tangents(self, points: np.ndarray) -> np.ndarray:
        at = np.arange(len(points))
        return unit(points[np.minimum(at + 1, self.lasts)] - points[np.maximum(at - 1, self.firsts)])


class _Wall:
    """The faces between vessel and background. Where the scan's edge cuts a vessel there is none.

    A face keeps to the segment that owns its voxel, and its owner is the point there that lies abreast of it.
    """

    def __init__(self, vessel: VoxelSet, indices: np.ndarray, voxel_owners: np.ndarray, grid: Grid) -> None:
        sides = []
        for step in FACE_STEPS:
            axis = np.abs(step).argmax()
            edge = 0 if step[axis] < 0 else grid.shape[axis] - 1
            sides.append(np.flatnonzero(vessel.is_exposed(step) & (indices[:, axis] != edge)))
        voxels, counts = np.concatenate(sides), list(map(len, sides))
        self.owners, self._voxel = voxel_owners[voxels], max(grid.spacing)
        outward = FACE_STEPS @ np.linalg.inv(grid.affine[:3, :3]) * grid.voxel_volume  # normals times areas
        self._normals = np.repeat(outward.T, counts, axis=1).T
        halves = np.repeat(grid.affine[:3, :3] @ FACE_STEPS.T / 2, counts, axis=1).T
        self._centres = _rows(grid.to_patient(indices), voxels) + halves

    def rings(self, chains: _Chains, points: np.ndarray, radii: np.ndarray) -> tuple[np.ndarray, ...]:
        """For each face its direction and distance from the axis, and its area as seen from there.

        The owners move along. A face beyond its segment's ends, or far from it, gets no area.
        """
        offsets, tangents = (
            self._centres - _rows(points, self.owners),
            _rows(chains.tangents(points), self.owners),
        )
        along = dot(offsets, tangents)
        offsets -= along[:, None] * tangents
        abreast = self.owners + np.rint(along / chains.steps[self.owners]).astype(np.intp)
        self.owners = abreast.clip(chains.firsts[self.owners], chains.lasts[self.owners])
        distances = norm(offsets)
        offsets /= np.where(distances > 0, distances, 1)[:, None]
        beside = (abreast == self.owners) & (distances <= (2.5 * radii + self._voxel)[self.owners])
        return offsets, distances, dot(self._normals, offsets).clip(min=0) * beside  # none from behind


def _rows(vectors: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """`vectors[numbers]`, stored column by column, which makes sums and products several times faster."""
    return vectors.T.take(numbers, axis=1).T
