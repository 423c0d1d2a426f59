"""A sparse mask as a list of voxels, so that work grows with the vessels and not with the scan."""

from itertools import product

import numpy as np

from vesselseg.analysis.sparse.arrays import distinct, nearest, quick_tree
from vesselseg.geometry.grid import Grid

# A voxel's 3×3×3 neighbourhood in C order. Bit n of a neighbourhood code is the voxel at `STEPS[n]`.
STEPS = np.array(list(product((-1, 0, 1), repeat=3)))
CENTRE = 13
FACE_STEPS = STEPS[np.abs(STEPS).sum(axis=1) == 1]
# A cell is the 2×2×2 voxels around a corner of the grid. Bit n of its code is the voxel at `CELL[n]`.
CELL = np.array(list(product((0, 1), repeat=3)))

_MARGIN = 2  # so that the voxels next to the mask have whole neighbourhoods too
_CHUNK = 2048  # neighbourhoods gathered at once: their indices stay in the processor's cache
_NEIGHBOURS = np.uint32(2 ** len(STEPS) - 1 - 2**CENTRE)


def nonzero_points(volume: np.ndarray) -> np.ndarray:
    """The indices (N, 3) of the voxels that are not 0, in memory order, which is the fast one."""
    order = np.argsort(-np.abs(volume.strides), kind="stable")
    stored = volume.transpose(order)
    flat = np.flatnonzero(stored if stored.dtype == bool else stored != 0)
    return unravelled(flat, stored.shape)[np.argsort(order)].T


def unravelled(flat: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """`np.unravel_index` as one array (3, N), in a third of its time."""
    rows = flat // shape[2]
    planes = rows // shape[1]
    return np.array([planes, rows - planes * shape[1], flat - rows * shape[2]])


class VoxelSet:
    """Voxels in a C-ordered box with an empty margin. A voxel's key is its flat index in that box.

    `keys` lists the voxels in ascending order. `filled[key]` says if there is one.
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
        self._code_offsets = np.append(self.offsets, [0] * (32 - len(STEPS)))

    def __len__(self) -> int:
        return len(self.keys)

    def add(self, keys: np.ndarray) -> None:
        """Fill empty voxels, given by ascending keys."""
        self.keys = np.insert(self.keys, np.searchsorted(self.keys, keys), keys)
        self.filled[keys] = True

    def keys_of(self, points: np.ndarray) -> np.ndarray:
        """The keys of indices (..., 3) that lie in the box."""
        plane, row, _ = self.strides
        return points[..., 0] * plane + points[..., 1] * row + (points[..., 2] - self.origin @ self.strides)

    def points_of(self, keys: np.ndarray) -> np.ndarray:
        """The indices (N, 3) of keys."""
        return unravelled(keys, self.box.shape).T + self.origin

    def points(self) -> np.ndarray:
        """The indices (N, 3) of all voxels, in C order."""
        return self.points_of(self.keys)

    def spans(self, points: np.ndarray) -> np.ndarray:
        """Which of the indices (..., 3) lie in the box, clear of its margin."""
        return within(points - self.origin - _MARGIN, tuple(size - 2 * _MARGIN for size in self.box.shape))

    def holds(self, points: np.ndarray) -> np.ndarray:
        """Which of the indices (..., 3), from anywhere, are filled."""
        in_box = within(points - self.origin, self.box.shape)
        return self.filled.take(self.keys_of(points), mode="clip") & in_box

    def codes(self, keys: np.ndarray, *, bits: int = 32) -> np.ndarray:
        """The neighbours of each voxel as a uint32, or only its lowest 16 `bits`. Its own bit is 0."""
        codes, offsets = np.empty(len(keys), np.uint32), self._code_offsets[:bits]
        for start in range(0, len(keys), _CHUNK):
            around = self.filled.view(np.uint8).take(keys[start : start + _CHUNK, None] + offsets)
            codes[start : start + _CHUNK] = np.packbits(around, bitorder="little").view(f"<u{bits // 8}")
        return codes & _NEIGHBOURS

    def is_exposed(self, step: np.ndarray) -> np.ndarray:
        """For each voxel, whether its neighbour at `step` is empty."""
        return ~self.filled.take(self.keys + step @ self.strides)

    def is_surface(self) -> np.ndarray:
        """For each voxel, whether it shares a face with an empty one."""
        return np.any([self.is_exposed(step) for step in FACE_STEPS], axis=0)

    def halo(self) -> np.ndarray:
        """The keys of the empty voxels that share a face with a filled one."""
        sides = [self.keys.compress(self.is_exposed(step)) + step @ self.strides for step in FACE_STEPS]
        return distinct(np.concatenate(sides))

    def surface_cells(self) -> tuple[np.ndarray, np.ndarray]:
        """The cells that hold both filled and empty voxels: their first voxels' keys, and their codes."""
        cells = self.keys.compress(self.is_surface())
        for stride in self.strides[::-1]:
            cells = distinct(np.concatenate([cells - stride, cells]), kind="stable")
        codes = np.zeros(len(cells), np.uint8)
        for offset in CELL[::-1] @ self.strides:
            codes += codes + self.filled[offset:].take(cells)
        return cells[codes < 255], codes[codes < 255]


def within(points: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Which indices (..., 3) lie in an array of `shape`."""
    inside = [(points[..., axis] >= 0) & (points[..., axis] < size) for axis, size in enumerate(shape)]
    return inside[0] & inside[1] & inside[2]


def voxels_at(places: np.ndarray, grid: Grid) -> np.ndarray:
    """The indices (..., 3) of the voxels that hold patient coordinates. They may lie outside the grid."""
    return np.rint((places - grid.affine[:3, 3]) @ np.linalg.inv(grid.affine[:3, :3]).T).astype(np.intp)


def nearest_labelled(places: np.ndarray, labels: np.ndarray, grid: Grid) -> tuple[np.ndarray, ...]:
    """An index into `labels` of the voxel that is not 0 and holds each place (N, 3), or else is nearest."""
    voxels = voxels_at(places, grid).clip(0, np.array(grid.shape) - 1)
    astray = labels[tuple(voxels.T)] == 0
    if astray.any():
        labelled = nonzero_points(labels)
        voxels[astray] = labelled[nearest(quick_tree(grid.to_patient(labelled)), places[astray])[1]]
    return tuple(voxels.T)
