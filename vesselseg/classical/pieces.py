"""Judging the connected pieces of a mask by their shape."""

from collections.abc import Sequence

import cc3d
import numpy as np

_ROUND = 1.6  # longest side over the cube root of the volume: a ball has 1.24


def local_maximum(volume: np.ndarray, spacing: Sequence[float], reach: float) -> np.ndarray:
    """The largest value in the box that goes `reach` either way from each voxel. It dilates a mask."""
    for axis, side in enumerate(spacing):
        for _ in range(round(reach / side)):
            source = np.moveaxis(volume, axis, 0)
            volume = volume.copy()
            target = np.moveaxis(volume, axis, 0)
            np.maximum(target[1:], source[:-1], out=target[1:])
            np.maximum(target[:-1], source[1:], out=target[:-1])
    return volume


class Pieces:
    """The 26-connected pieces of a mask. Measures are arrays with an entry for each piece."""

    def __init__(self, mask: np.ndarray) -> None:
        self._shape = mask.shape
        self._voxels = np.flatnonzero(mask)
        self._piece = cc3d.connected_components(mask).take(self._voxels).astype(np.intp) - 1
        self.sizes = np.bincount(self._piece)

    def values(self, volume: np.ndarray) -> np.ndarray:
        """The values of `volume` in the mask, in the order that `total` takes."""
        return volume.take(self._voxels)

    def total(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._piece, values)

    def are_round(self, spacing: Sequence[float]) -> np.ndarray:
        """Which pieces are compact lumps. One that crosses most of the scan is a trunk or a bed instead."""
        sides = np.zeros((len(self.sizes), 3))
        for axis, index in enumerate(np.unravel_index(self._voxels, self._shape)):
            first, last = np.full(len(sides), self._shape[axis]), np.zeros(len(sides), np.intp)
            np.minimum.at(first, self._piece, index)
            np.maximum.at(last, self._piece, index)
            sides[:, axis] = last - first + 1
        compact = (sides * spacing).max(axis=1) < _ROUND * np.cbrt(self.sizes * np.prod(spacing))
        return compact & (sides / self._shape < 0.75).all(axis=1)

    def mask(self, chosen: np.ndarray) -> np.ndarray:
        mask = np.zeros(self._shape, bool)
        mask.put(self._voxels[chosen[self._piece]], True)
        return mask
