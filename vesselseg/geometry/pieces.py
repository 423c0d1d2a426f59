"""The connected pieces of a mask, with their sizes."""

import cc3d
import numpy as np

from vesselseg.geometry.grid import box_around


class Pieces:
    """The 26-connected pieces of a mask. Measures are arrays with an entry for each piece."""

    def __init__(self, mask: np.ndarray) -> None:
        self._shape = mask.shape
        self._voxels = np.flatnonzero(mask)
        inside = mask[box_around(mask)]
        self._piece = np.subtract(cc3d.connected_components(inside)[inside], 1, dtype=np.intp)
        self.sizes = np.bincount(self._piece)

    def total(self, volume: np.ndarray) -> np.ndarray:
        """The sum of `volume` over each piece."""
        return np.bincount(self._piece, volume.take(self._voxels))

    def reach(self, volume: np.ndarray, threshold: float) -> np.ndarray:
        """Which pieces hold a voxel at which `volume` is over `threshold`."""
        return np.bincount(self._piece[volume.take(self._voxels) > threshold], minlength=len(self.sizes)) > 0

    def voxels(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The indices (N, 3) of the voxels of some pieces, and the piece of each."""
        wanted = chosen[self._piece]
        return np.column_stack(np.unravel_index(self._voxels[wanted], self._shape)), self._piece[wanted]

    def at_border(self) -> np.ndarray:
        """Which pieces touch a face of the volume."""
        points, piece = self.voxels(self.sizes > 0)
        touching = ((points == 0) | (points + 1 == self._shape)).any(axis=1)
        return np.bincount(piece[touching], minlength=len(self.sizes)) > 0

    def mask(self, chosen: np.ndarray) -> np.ndarray:
        mask = np.zeros(self._shape, bool)
        mask.put(self._voxels[chosen[self._piece]], True)
        return mask
