"""Axis orders and flips: the 48 ways to store one volume."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np

# Plans, caches and networks order their axes (z, y, x): towards superior, anterior and right.
# Columns are those directions in RAS+. An axial file then needs no transposing in memory.
ZYX = np.eye(3)[:, ::-1]

# A slight shear of the target settles a grid at exactly 45° in the same way however it is stored.
_TIE_BREAK = np.eye(3) + 1e-4 * np.array([[0, 1, 3], [0, 0, 7], [0, 0, 0]])


@dataclass(frozen=True)
class Layout:
    """New axis `n` is old axis `order[n]`, reversed if `flips[n]`. Acts on an array's last three axes."""

    order: tuple[int, ...]
    flips: tuple[bool, ...] = (False, False, False)

    def apply(self, array: np.ndarray) -> np.ndarray:
        """A view of `array` in the new layout."""
        return self._flip(np.moveaxis(array, [axis - 3 for axis in self.order], [-3, -2, -1]))

    def undo(self, array: np.ndarray) -> np.ndarray:
        """A view of `array` in the old layout."""
        return np.moveaxis(self._flip(array), [-3, -2, -1], [axis - 3 for axis in self.order])

    def reorder[T](self, per_axis: Sequence[T]) -> tuple[T, ...]:
        """A shape or spacing in the new axis order."""
        return tuple(per_axis[axis] for axis in self.order)

    def apply_to_affine(self, affine: np.ndarray, shape: Sequence[int]) -> np.ndarray:
        """The affine of `apply(array)`, given the affine and shape of `array`."""
        new_to_old = np.zeros((4, 4))
        new_to_old[3, 3] = 1
        for new, (old, flip) in enumerate(zip(self.order, self.flips, strict=True)):
            new_to_old[old, new] = -1 if flip else 1
            new_to_old[old, 3] = shape[old] - 1 if flip else 0
        return affine @ new_to_old

    def _flip(self, array: np.ndarray) -> np.ndarray:
        return np.flip(array, tuple(axis - 3 for axis, flip in enumerate(self.flips) if flip))


def nearest_layout(affine: np.ndarray, target: np.ndarray = ZYX) -> Layout:
    """The layout that turns the axes of `affine` most nearly onto those of `target`."""
    old, new = (matrix[:3, :3] / np.linalg.norm(matrix[:3, :3], axis=0) for matrix in (affine, target))
    cosines = _TIE_BREAK @ new.T @ old
    axes = np.arange(3)
    order = max(permutations(range(3)), key=lambda order: np.abs(cosines[axes, order]).sum())
    return Layout(order, tuple((cosines[axes, order] < 0).tolist()))
