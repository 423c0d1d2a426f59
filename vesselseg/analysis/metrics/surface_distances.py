"""How far the surfaces of two masks lie apart. Both masks must hold a voxel."""

from functools import cache

import numpy as np

from vesselseg.analysis.sparse.arrays import nearest, norm, quick_tree
from vesselseg.analysis.sparse.voxels import CELL, FACE_STEPS, STEPS, VoxelSet, within

_SLACK = 1 + 1e-5  # a distance of exactly the tolerance counts, though headers are rounded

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
    """The voxels of a mask that share a face with the background."""

    def __init__(self, mask: VoxelSet) -> None:
        self.mask, self.is_surface = mask, mask.is_surface()
        self.points = mask.points_of(mask.keys.compress(self.is_surface))
        self._voxels = VoxelSet(self.points)

    def distances_from(self, points: np.ndarray, axes: np.ndarray) -> np.ndarray:
        """From each of the indices (N, 3) to the nearest surface voxel. `axes` (3, 3) maps them to mm."""
        distances = self._next_door(points, axes)
        if (far := np.isinf(distances)).any():
            distances[far] = nearest(quick_tree(self.points @ axes.T), points[far] @ axes.T)[0]
        return distances

    def _next_door(self, points: np.ndarray, axes: np.ndarray) -> np.ndarray:
        """Most points have a surface voxel among their neighbours. The others get infinity."""
        distances = np.full(len(points), np.inf)
        inner_shape = tuple(size - 2 for size in self._voxels.box.shape)
        pending = np.flatnonzero(within(points - (self._voxels.origin + 1), inner_shape))
        keys = self._voxels.keys_of(points)[pending]
        lengths = norm(STEPS @ axes.T)
        further = 2 * np.linalg.norm(axes, -2)  # no voxel beyond the neighbours is nearer than this
        for step in np.argsort(lengths)[: (lengths <= further).sum()]:
            found = self._voxels.filled.take(keys + self._voxels.offsets[step])
            distances[pending.compress(found)] = lengths[step]
            pending, keys = pending.compress(~found), keys.compress(~found)
        return distances


def surface_scores(
    reference: Surface, prediction: Surface, axes: np.ndarray, tolerance: float
) -> dict[str, float]:
    """Surface Dice, symmetric mean distance and 95% Hausdorff distance as MONAI defines them, and the AHD.

    That is equation 4 of the HessNet paper: over all voxels, not only those of the surfaces.
    """
    missed, mean_missed = _one_way(reference, prediction, axes)
    added, mean_added = _one_way(prediction, reference, axes)
    both = np.concatenate([missed, added])
    return {
        "NSD": float(np.mean(both <= tolerance * _SLACK)),
        "ASSD_mm": float(both.mean()),
        "HD95_mm": float(max(np.percentile(missed, 95), np.percentile(added, 95))),
        "AHD_mm": (mean_missed + mean_added) / 2,
    }


def _one_way(source: Surface, target: Surface, axes: np.ndarray) -> tuple[np.ndarray, float]:
    """The distances from surface to surface, and the mean from all voxels to the mask (0 inside it)."""
    outside = ~target.mask.holds(source.mask.points())
    asked = source.is_surface | outside
    distances = target.distances_from(source.mask.points_of(source.mask.keys.compress(asked)), axes)
    return distances[source.is_surface[asked]], float(distances[outside[asked]].sum() / len(outside))


def one_sided_distance_in_voxels(reference: Surface, prediction: Surface) -> float:
    """The mean distance from the predicted surface to the reference's, as MedPy's `asd` gives it."""
    return float(reference.distances_from(prediction.points, np.eye(3)).mean())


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
    cells, codes = mask.surface_cells()
    return mask.points_of(cells), _cell_areas()[codes]


@cache
def _cell_areas() -> np.ndarray:
    """The surface's area for each of the 256 ways to fill a cell."""
    areas = []
    for filled in np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little").astype(
        bool
    ):
        rarer = CELL[filled if filled.sum() <= 4 else ~filled]
        touches = (np.abs(rarer[:, None] - rarer).sum(axis=2) == 1).sum(axis=1)
        areas.append((touches == 0).sum() * _LONE_AREA + _GROUP_AREAS[tuple(sorted(touches[touches > 0]))])
    return np.array(areas)
