"""A sparse mask as a list of voxels, so that work grows with the vessels and not with the scan."""

from itertools import product

import numpy as np

# A voxel's 3×3×3 neighbourhood in C order. Bit n of a neighbourhood code is the voxel at `STEPS[n]`.
STEPS = np.array(list(product((-1, 0, 1), repeat=3)))
CENTRE = 13
FACE_STEPS = STEPS[np.abs(STEPS).sum(axis=1) == 1]

_MARGIN = 2  # so that the voxels next to the mask have whole neighbourhoods too
_CHUNK = 4096  # neighbourhoods gathered at once: their indices stay in the processor's cache


def nonzero_points(volume: np.ndarray) -> np.ndarray:
    """The indices (N, 3) of the voxels that are not 0, in memory order, which is the fast one."""
    order = np.argsort(-np.abs(volume.strides), kind="stable")
    stored = volume.transpose(order)
    found = np.unravel_index(np.flatnonzero(stored.astype(bool, copy=False)), stored.shape)
    return np.stack([found[axis] for axis in np.argsort(order)], axis=1)


class VoxelSet:
    """Voxels in a C-ordered box with an empty margin. A voxel's key is its flat index in that box.

    `keys` lists the voxels that the set began with, in ascending order; `filled[key]` can be edited.
    """

    def __init__(self, points: np.ndarray) -> None:
        columns = points.T if len(points) else np.zeros((3, 1), np.intp)
        self.origin = np.array([column.min() for column in columns]) - _MARGIN
        shape = np.array([column.max() for column in columns]) + _MARGIN + 1 - self.origin
        self.box = np.zeros(shape, bool)
        self.filled = self.box.reshape(-1)
        self.strides = np.array(self.box.strides)
        self.keys = np.sort(self.keys_of(points))
        self.filled[self.keys] = True
        self.offsets = STEPS @ self.strides
        self._code_offsets = np.pad(self.offsets, (0, 32 - len(STEPS)))

    def __len__(self) -> int:
        return len(self.keys)

    def keys_of(self, points: np.ndarray) -> np.ndarray:
        """The keys of indices (N, 3) that lie in the box."""
        return points @ self.strides - self.origin @ self.strides

    def points_of(self, keys: np.ndarray) -> np.ndarray:
        """The indices (N, 3) of keys."""
        return np.stack(np.unravel_index(keys, self.box.shape), axis=1) + self.origin

    def holds(self, points: np.ndarray) -> np.ndarray:
        """Which of the indices (N, 3), from anywhere, are filled."""
        inner = points - self.origin
        return self.filled[np.ravel_multi_index(tuple(inner.T), self.box.shape, mode="clip")]

    def codes(self, keys: np.ndarray) -> np.ndarray:
        """The 26 neighbours of each voxel as the bits of a uint32. The voxel's own bit is 0."""
        codes = np.empty(len(keys), np.uint32)
        for start in range(0, len(keys), _CHUNK):
            around = self.filled.take(keys[start : start + _CHUNK, None] + self._code_offsets)
            codes[start : start + _CHUNK] = np.packbits(around, bitorder="little").view("<u4")
        return codes & np.uint32(2 ** len(STEPS) - 1 - 2**CENTRE)

    def exposed(self, step: np.ndarray) -> np.ndarray:
        """The keys of the voxels whose neighbour at `step` is empty."""
        return self.keys[~self.filled[self.keys + step @ self.strides]]

    def surface(self) -> np.ndarray:
        """The keys of the voxels that share a face with an empty one."""
        covered = [self.filled[self.keys + offset] for offset in FACE_STEPS @ self.strides]
        return self.keys[~np.all(covered, axis=0)]

    def halo(self) -> np.ndarray:
        """The keys of the empty voxels that share a face with a filled one."""
        return distinct(np.concatenate([self.exposed(step) + step @ self.strides for step in FACE_STEPS]))


def distinct(keys: np.ndarray) -> np.ndarray:
    """`np.unique` by sorting, which for these integers is many times faster than its hashing."""
    ordered = np.sort(keys, axis=None)
    return np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])


def positions_in(ordered: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Where in the ascending array `ordered` those `keys` stand that it holds."""
    positions = np.searchsorted(ordered, keys).clip(max=len(ordered) - 1)
    return positions[ordered[positions] == keys]


def within(points: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Which indices (..., 3) lie in an array of `shape`."""
    inside = [(points[..., axis] >= 0) & (points[..., axis] < size) for axis, size in enumerate(shape)]
    return np.all(inside, axis=0)
