"""The connected pieces of a mask, with their sizes and shapes."""

from collections.abc import Sequence

import cc3d
import numpy as np

SPECK = 30  # voxels

_ROUND = 1.6  # longest side over the cube root of the volume: a ball has 1.24


class Pieces:
    """The 26-connected pieces of a mask. Measures are arrays with an entry for each piece."""

    def __init__(self, mask: np.ndarray) -> None:
        self._shape = mask.shape
        self._voxels = np.flatnonzero(mask)
        self._piece = np.subtract(cc3d.connected_components(mask).take(self._voxels), 1, dtype=np.intp)
        self.sizes = np.bincount(self._piece)

    def total(self, volume: np.ndarray) -> np.ndarray:
        """The sum of `volume` over each piece."""
        return np.bincount(self._piece, volume.take(self._voxels))

    def reach(self, volume: np.ndarray, threshold: float) -> np.ndarray:
        """Which pieces hold a voxel at which `volume` is over `threshold`."""
        return np.bincount(self._piece[volume.take(self._voxels) > threshold], minlength=len(self.sizes)) > 0

    def long_ones(self, among: np.ndarray, spacing: Sequence[float]) -> np.ndarray:
        """Which of some pieces are neither specks nor compact lumps. All that crosses the scan is long."""
        among = among & (self.sizes >= SPECK)
        counted = among[self._piece]
        piece, sides = self._piece[counted], np.zeros((len(among), 3))
        for axis, index in enumerate(np.unravel_index(self._voxels[counted], self._shape)):
            first, last = np.full(len(sides), self._shape[axis]), np.zeros(len(sides), np.intp)
            np.minimum.at(first, piece, index)
            np.maximum.at(last, piece, index)
            sides[:, axis] = last - first + 1
        slender = (sides * spacing).max(axis=1) >= _ROUND * np.cbrt(self.sizes * np.prod(spacing))
        return among & (slender | (sides / self._shape >= 0.75).any(axis=1))

    def mask(self, chosen: np.ndarray) -> np.ndarray:
        mask = np.zeros(self._shape, bool)
        mask.put(self._voxels[chosen[self._piece]], True)
        return mask
