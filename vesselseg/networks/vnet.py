"""A V-Net: strided convolutions down, transposed ones up, and skips that are added."""

from collections.abc import Callable, Sequence
from itertools import islice, pairwise
from math import ceil, prod

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from vesselseg.networks.base import Network
from vesselseg.networks.layers import (
    Head,
    LevelSpec,
    by_planes,
    convolution,
    downward,
    is_predicting,
    joined,
    normalization,
    pack,
    total_stride,
    upward,
)
from vesselseg.networks.local_contrast import REACH_IN_CELLS, VIEWS, contrast_views, local_statistics

_SLABS, _SLAB_VOXELS = 12, 2**21  # at most so many slabs, of at least so many voxels


class _Unit(nn.Sequential):
    def __init__(self, layer: nn.Conv3d | nn.ConvTranspose3d, norm: str) -> None:
        super().__init__(layer, normalization(norm, layer.out_channels), nn.ReLU(inplace=True))

    def fold(self) -> None:
        layer, norm, _ = self
        if isinstance(layer, nn.Conv3d | nn.ConvTranspose3d) and isinstance(norm, nn.BatchNorm3d):
            self[0] = fuse_conv_bn_eval(layer, norm, transpose=layer.transposed)
            self[1] = nn.Identity()


class VNet(Network):
    """`encoder` and `decoder` count each level's convolutions, from the top. The last has no decoder.

    With `local_contrast`, the network also sees each voxel against its surroundings.
    """

    def __init__(
        self,
        channels: int,
        classes: int,
        levels: Sequence[LevelSpec],
        norm: str,
        encoder: Sequence[int],
        decoder: Sequence[int],
        local_contrast: bool = False,
    ) -> None:
        super().__init__()

        def units(level: LevelSpec, count: int) -> list[_Unit]:
            return [
                _Unit(convolution(level["width"], level["width"], level["kernel"]), norm)
                for _ in range(count)
            ]

        top, self.block = levels[0], levels[0]["stride"]
        self.channels, views = channels, VIEWS if local_contrast else 1
        self.cell = (levels[1]["stride"] if levels[1:] else (1, 1, 1)) if local_contrast else None
        first = _Unit(convolution(views * channels * prod(self.block), top["width"], top["kernel"]), norm)
        self.encoder = nn.ModuleList([nn.Sequential(first, *units(top, encoder[0] - 1))])
        self.ups, self.decoder = nn.ModuleList(), nn.ModuleList()
        for (above, level), down_count, up_count in zip(pairwise(levels), encoder[1:], decoder, strict=True):
            down = _Unit(downward(above["width"], level["width"], level["stride"]), norm)
            self.encoder.append(nn.Sequential(down, *units(level, down_count)))
            self.ups.append(_Unit(upward(level["width"], above["width"], level["stride"]), norm))
            self.decoder.append(nn.Sequential(*units(above, up_count)))
        self.head = Head(top["width"], channels, classes, self.block, views)

        self.multiple = total_stride(levels)
        top_values = 3.5 * top["width"] / prod(self.block) + 3 * (views - 1) * channels
        self.values_per_voxel = top_values + 2 * classes
        self._top_reach = None  # in planes of the second level, where the top level can run in slabs
        if norm == "batch":
            steps = np.cumprod([level["stride"] for level in levels], axis=0)
            radii = np.array([level["kernel"] for level in levels]) // 2
            reaches = np.add(encoder, [*decoder, 0])[:, None] * steps * radii
            # Counted from a tile edge on the coarsest grid, where strided layers lose nothing.
            statistics_reach = REACH_IN_CELLS * steps[:2][-1] * local_contrast
            self.reach = tuple((reaches.sum(axis=0) + statistics_reach).tolist())
            if len(levels) > 1:
                self._top_reach = ceil(reaches[0, 0] / steps[1, 0])
                self._second_stride = levels[1]["stride"][0]
                lower_values = 3.5 * levels[1]["width"] / steps[1].prod()
                self.values_per_voxel = max(top_values / _SLABS, lower_values) + 2 * (channels + classes)

    def forward(self, scans: Tensor) -> Tensor:
        packed = pack(scans, self.block)
        statistics = None if self.cell is None else local_statistics(packed, self.channels, self.cell)

        def inputs(planes: slice) -> Tensor:
            slab = packed[:, :, planes]
            return (
                slab
                if statistics is None
                else self._per_voxel(contrast_views, slab, statistics[:, :, planes])
            )

        if self._top_reach is not None and is_predicting(self):
            return self._in_slabs(inputs, packed.shape, self._top_reach)
        return self._at_once(inputs(slice(None)))

    def _per_voxel(self, job: Callable[..., Tensor], *volumes: Tensor) -> Tensor:
        return by_planes(job, *volumes) if is_predicting(self) else job(*volumes)

    def _at_once(self, packed: Tensor) -> Tensor:
        return self._per_voxel(self.head, self._through(0, self._entering(0, packed)), packed)

    def _entering(self, level: int, features: Tensor) -> Tensor:
        """Through a level's first layer, which comes down from the level above."""
        return next(self.encoder[level].children())(features)

    def _through(self, level: int, features: Tensor) -> Tensor:
        """Through the rest of a level, and so through all levels below it."""
        for unit in islice(self.encoder[level].children(), 1, None):
            features = unit(features)
        if level == len(self.decoder):
            return features
        return self._merged(level, features, self._through(level + 1, self._entering(level + 1, features)))

    def _merged(self, level: int, skip: Tensor, below: Tensor) -> Tensor:
        features = self.ups[level](below)
        return self.decoder[level](features + skip if features.requires_grad else features.add_(skip))

    def _in_slabs(self, inputs: Callable[[slice], Tensor], shape: torch.Size, reach: int) -> Tensor:
        """The same function, with the top level's maps made a few planes at a time, and made twice.

        They take most of the memory and have a short reach. So tiles can be large, with little halo.
        """
        stride = self._second_stride
        planes = shape[2] // stride  # of the second level, as all planes here
        count = max(ceil(planes / _SLABS), _SLAB_VOXELS * planes // shape.numel(), 4 * reach)
        if count >= planes:  # one slab would save nothing
            return self._at_once(inputs(slice(None)))

        def by_slab(job: Callable[[Tensor, slice], Tensor], scale: int) -> Tensor:
            def slab_from(start: int) -> Tensor:
                read = slice(max(start - reach, 0), start + count + reach)
                made = job(inputs(slice(read.start * stride, read.stop * stride)), read)
                return made[:, :, (start - read.start) * scale :][:, :, : count * scale]

            return joined(map(slab_from, range(0, planes, count)), planes / count)

        def up(slab: Tensor, read: slice) -> Tensor:
            return by_planes(self.head, self._merged(0, self.encoder[0](slab), below[:, :, read]), slab)

        below = self._through(1, by_slab(lambda slab, _: self._entering(1, self.encoder[0](slab)), 1))
        return by_slab(up, stride * self.block[0])

    def fold(self) -> None:
        for unit in [module for module in self.modules() if isinstance(module, _Unit)]:
            unit.fold()
