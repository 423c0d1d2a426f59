"""How far the surfaces of two masks lie apart. Both masks must hold a voxel."""

from functools import cache
from itertools import product

import numpy as np

from vesselseg.analysis.skeleton import quick_tree
from vesselseg.analysis.voxels import FACE_STEPS, STEPS, VoxelSet, distinct, within

_SLACK = 1 + 1e-5  # a distance of exactly the tolerance counts, though headers are rounded
_CELL = np.array(list(product((0, 1), repeat=3)))  # the eight voxels around a corner of the grid

# The area that marching cubes gives a cell's rarer voxels, by how many of them each one touches.
_LONE_AREA = 3**0.5 / 8
_GROUP_AREAS = {
    (): 0.0,
    (1, 1): 0.5**0.5,
    (1, 1, 2): 0.5 + 3 * _LONE_AREA,
    (1, 1, 1, 1): 2 * 0.5**0.5,
    (1, 1, 1, 3): 6 * _LONE_AREA,
    (1, 1, 2, 2): 0.5**0.5 + 4 * _LONE_AREA,
    (2, 2, 2, 2): 1.0,
}


class Surface:
    """The voxels of a mask that share a face with the background. `axes` (3, 3) maps indices to lengths."""

    def __init__(self, mask: VoxelSet, axes: np.ndarray) -> None:
        self.mask, self.axes = mask, axes
        self.points = mask.points_of(mask.surface())
        self._voxels = VoxelSet(self.points)
        self._tree = quick_tree(self.points @ axes.T)

    def distances_from(self, points: np.ndarray) -> np.ndarray:
        """From each of the indices (N, 3) to the nearest surface voxel. Most have one next door."""
        distances = np.full(len(points), np.inf)
        inner_shape = tuple(size - 2 for size in self._voxels.box.shape)
        pending = np.flatnonzero(within(points - (self._voxels.origin + 1), inner_shape))
        keys = self._voxels.keys_of(points)[pending]
        lengths = np.linalg.norm(STEPS @ self.axes.T, axis=1)
        further = 2 * np.linalg.norm(self.axes, -2)  # no voxel beyond the neighbours is nearer than this
        for step in np.argsort(lengths)[: (lengths <= further).sum()]:
            found = self._voxels.filled[keys + self._voxels.offsets[step]]
            distances[pending[found]] = lengths[step]
            pending, keys = pending[~found], keys[~found]
        far = np.isinf(distances)
        distances[far] = self._tree.query(points[far] @ self.axes.T)[0]
        return distances

    def mean_distance_from(self, other: VoxelSet) -> float:
        """The mean over all voxels of `other` of the distance to this mask, which is 0 inside it."""
        points = other.points_of(other.keys)
        return float(self.distances_from(points[~self.mask.holds(points)]).sum() / len(points))


def surface_scores(reference: Surface, prediction: Surface, tolerance: float) -> dict[str, float]:
    """Surface Dice, symmetric mean distance and 95% Hausdorff distance, as MONAI defines them."""
    ways = [reference.distances_from(prediction.points), prediction.distances_from(reference.points)]
    both = np.concatenate(ways)
    return {
        "NSD": float(np.mean(both <= tolerance * _SLACK)),
        "ASSD_mm": float(both.mean()),
        "HD95_mm": float(max(np.percentile(way, 95) for way in ways)),
    }


def average_hausdorff(reference: Surface, prediction: Surface) -> float:
    """Equation 4 of the HessNet paper: over all voxels, not only those of the surfaces."""
    return (reference.mean_distance_from(prediction.mask) + prediction.mean_distance_from(reference.mask)) / 2


def one_sided_distance_in_voxels(reference: Surface, prediction: Surface) -> float:
    """The mean distance from the predicted surface to the reference's, as MedPy's `asd` gives it."""
    return float(Surface(reference.mask, np.eye(3)).distances_from(prediction.points).mean())


def area_weighted_nsd(reference: VoxelSet, prediction: VoxelSet) -> float:
    """The share of both surfaces' area within one voxel of the other, as DeepMind's `surface_distance`."""
    surfaces = [_surface_cells(reference), _surface_cells(prediction)]
    matched = 0.0
    for (cells, areas), (other_cells, _) in (surfaces, surfaces[::-1]):
        other = VoxelSet(other_cells)
        apart = np.flatnonzero(~other.holds(cells))
        for step in FACE_STEPS:
            apart = apart[~other.holds(cells[apart] + step)]
        matched += np.delete(areas, apart).sum()
    return float(matched / sum(areas.sum() for _, areas in surfaces))


def _surface_cells(mask: VoxelSet) -> tuple[np.ndarray, np.ndarray]:
    """The first index (N, 3) of each 2×2×2 cell that the surface crosses, and the area (N,) in it."""
    offsets = _CELL @ mask.strides
    cells = distinct(mask.surface()[:, None] - offsets)
    areas = _cell_areas()[np.packbits(mask.filled[cells[:, None] + offsets])]
    return mask.points_of(cells[areas > 0]), areas[areas > 0]


@cache
def _cell_areas() -> np.ndarray:
    """The surface's area for each of the 256 ways to fill a cell."""
    areas = []
    for filled in np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).astype(bool):
        rarer = _CELL[filled if filled.sum() <= 4 else ~filled]
        touches = (np.abs(rarer[:, None] - rarer).sum(axis=2) == 1).sum(axis=1)
        areas.append((touches == 0).sum() * _LONE_AREA + _GROUP_AREAS[tuple(sorted(touches[touches > 0]))])
    return np.array(areas)
