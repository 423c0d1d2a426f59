"""The fine network of a cascade learns walls, and leaves it to the coarse one which tree is wanted."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vesselseg.preprocessing.targets import IGNORED
from vesselseg.trainers.data.transforms import DeviceTransform

_NEAR = 3  # coarse voxels


class NearLabels(DeviceTransform):
    """Ignores all but a `share` of the background that lies far from every label. `cell` is a coarse voxel.

    A small patch cannot tell the wanted trunk from the aorta or a kidney. Made to, a network goes by the
    exact size and brightness in its training scans, and misses the trunk of the next patient.
    """

    def __init__(self, cell: Sequence[int], share: float) -> None:
        self.cell, self.share = tuple(cell), share

    def change(self, random: np.random.Generator, image: Tensor, codes: Tensor | None = None) -> None:
        if codes is None:
            return
        near = F.max_pool3d(((codes != 0) & (codes != IGNORED))[None].float(), self.cell, ceil_mode=True)
        for z, y, x in (_NEAR * np.eye(3, dtype=int)).tolist():
            near = F.max_pool3d(near, (2 * z + 1, 2 * y + 1, 2 * x + 1), 1, (z, y, x))
        _, depth, height, width = codes.shape
        near = F.interpolate(near, scale_factor=tuple(map(float, self.cell)))[0, :, :depth, :height, :width]
        codes.masked_fill_((near == 0) & (torch.rand_like(near) >= self.share), IGNORED)
