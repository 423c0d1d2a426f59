"""Connected parts of a sparse mask and of its background, found from their runs along the last axis."""

import numpy as np

from vesselseg.analysis.sparse.arrays import linked_groups, ranges
from vesselseg.analysis.sparse.voxels import VoxelSet

_ONWARD = np.array([0, 0, 1])


def count_pieces(mask: VoxelSet) -> int:
    """How many 26-connected pieces the mask has."""
    return int(_pieces_of_runs(mask, *_runs(mask)).max(initial=-1)) + 1


def label_pieces(mask: VoxelSet) -> np.ndarray:
    """For each voxel, in the order of `mask.keys`, the number from 0 of its 26-connected piece."""
    starts, stops = _runs(mask)
    return np.repeat(_pieces_of_runs(mask, starts, stops), stops - starts)


def _pieces_of_runs(mask: VoxelSet, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    plane, row, _ = mask.strides
    return _groups(starts, stops, [row, plane - row, plane, plane + row], slack=1)


def cavities(mask: VoxelSet) -> np.ndarray:
    """The keys of the empty voxels that have no way out through faces."""
    starts, stops = _empty_runs(mask)
    enclosed = _groups(starts, stops, list(mask.strides[:2]), slack=0) > 0
    return ranges(starts[enclosed], (stops - starts)[enclosed])


def holes_in_slices(mask: VoxelSet) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The runs of empty voxels that are enclosed in their slice across the first axis.

    Gives each run's first key, the key after its last, and the number from 0 of its hole.
    """
    starts, stops = _empty_runs(mask)
    groups = _groups(starts, stops, [mask.strides[1]], slack=0)
    return starts[groups > 0], stops[groups > 0], groups[groups > 0] - 1


def _empty_runs(mask: VoxelSet) -> tuple[np.ndarray, np.ndarray]:
    starts, stops = _runs(mask)
    return np.append(0, stops), np.append(starts, mask.filled.size)


def _runs(mask: VoxelSet) -> tuple[np.ndarray, np.ndarray]:
    """The first key of each unbroken row of voxels, and the key after its last."""
    return mask.keys.compress(mask.is_exposed(-_ONWARD)), mask.keys.compress(mask.is_exposed(_ONWARD)) + 1


def _groups(starts: np.ndarray, stops: np.ndarray, shifts: list[int], *, slack: int) -> np.ndarray:
    return linked_groups(touching_runs(starts, stops, shifts, slack=slack), len(starts))


def touching_runs(starts: np.ndarray, stops: np.ndarray, shifts: list[int], *, slack: int) -> np.ndarray:
    """The pairs (M, 2) of runs of which one, shifted and longer by `slack`, meets the other."""
    moves = np.array(shifts)[:, None]
    firsts = np.searchsorted(stops, starts + moves - slack, side="right").ravel()
    counts = np.searchsorted(starts, stops + moves + slack).ravel() - firsts
    runs = np.tile(np.arange(len(starts)), len(shifts))
    return np.array([np.repeat(runs, counts), ranges(firsts, counts)]).T
