"""Judging the connected pieces of a mask by their shape."""

from collections.abc import Sequence

import cc3d
import numpy as np

SPECK = 30  # voxels

_ROUND = 1.6  # longest side over the cube root of the volume: a ball has 1.24
_SLAB_VOXELS = 2**20


def local_maximum(volume: np.ndarray, spacing: Sequence[float], reach: float) -> np.ndarray:
    """The largest value in the box that goes `reach` either way from each voxel. It dilates a mask."""
    margins = [round(reach / side) for side in spacing]
    planes = max(_SLAB_VOXELS // volume[0].size, 4 * margins[0], 1)
    result = np.empty_like(volume)
    for start in range(0, len(volume), planes):
        part = result[start : start + planes]
        slab = volume[np.arange(start - margins[0], start + len(part) + margins[0]).clip(0, len(volume) - 1)]
        for axis, margin in enumerate(margins):
            if axis:
                slab = np.pad(slab, [(margin * (other == axis),) * 2 for other in range(3)], mode="edge")
            slab = _running_maximum(slab.swapaxes(0, axis), 2 * margin + 1).swapaxes(0, axis)
        part[:] = slab
    return result


def _running_maximum(values: np.ndarray, width: int) -> np.ndarray:
    """Over each `width` consecutive entries of the first axis, by doubling."""
    covered = 1
    while step := min(covered, width - covered):
        values, covered = np.maximum(values[step:], values[:-step]), covered + step
    return values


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
