"""A V-Net: strided convolutions down, transposed ones up, and skips that are added."""

from collections.abc import Sequence
from itertools import pairwise
from math import prod

import numpy as np
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from vesselseg.networks.base import Network
from vesselseg.networks.layers import (
    Head,
    LevelSpec,
    convolution,
    downward,
    normalization,
    pack,
    total_stride,
    upward,
)


class _Unit(nn.Sequential):
    def __init__(self, layer: nn.Conv3d | nn.ConvTranspose3d, norm: str) -> None:
        super().__init__(layer, normalization(norm, layer.out_channels), nn.ReLU(inplace=True))

    def fold(self) -> None:
        layer, norm, _ = self
        if isinstance(layer, nn.Conv3d | nn.ConvTranspose3d) and isinstance(norm, nn.BatchNorm3d):
            self[0] = fuse_conv_bn_eval(layer, norm, transpose=layer.transposed)
            self[1] = nn.Identity()


class VNet(Network):
    """`encoder` and `decoder` count each level's convolutions, from the top. The last has no decoder."""

    def __init__(
        self,
        channels: int,
        classes: int,
        levels: Sequence[LevelSpec],
        norm: str,
        encoder: Sequence[int],
        decoder: Sequence[int],
    ) -> None:
        super().__init__()

        def units(level: LevelSpec, count: int) -> list[_Unit]:
            return [
                _Unit(convolution(level["width"], level["width"], level["kernel"]), norm)
                for _ in range(count)
            ]

        top, self.block = levels[0], levels[0]["stride"]
        first = _Unit(convolution(channels * prod(self.block), top["width"], top["kernel"]), norm)
        self.encoder = nn.ModuleList([nn.Sequential(first, *units(top, encoder[0] - 1))])
        self.ups, self.decoder = nn.ModuleList(), nn.ModuleList()
        for (above, level), down_count, up_count in zip(pairwise(levels), encoder[1:], decoder, strict=True):
            down = _Unit(downward(above["width"], level["width"], level["stride"]), norm)
            self.encoder.append(nn.Sequential(down, *units(level, down_count)))
            self.ups.append(_Unit(upward(level["width"], above["width"], level["stride"]), norm))
            self.decoder.append(nn.Sequential(*units(above, up_count)))
        self.head = Head(top["width"], channels, classes, self.block)

        self.multiple = total_stride(levels)
        self.values_per_voxel = 3.5 * top["width"] / prod(self.block) + 2 * classes
        if norm == "batch":
            steps = np.cumprod([level["stride"] for level in levels], axis=0)
            radii = np.array([level["kernel"] for level in levels]) // 2
            counts = np.add(encoder, [*decoder, 0])
            # Counted from a tile edge on the coarsest grid, where strided layers lose nothing.
            self.reach = tuple((counts @ (steps * radii)).tolist())

    def forward(self, scans: Tensor) -> Tensor:
        packed = pack(scans, self.block)
        skips = [self.encoder[0](packed)]
        for stage in self.encoder[1:]:
            skips.append(stage(skips[-1]))
        features = skips.pop()
        for up, stage in zip(reversed(self.ups), reversed(self.decoder), strict=True):
            features = up(features)
            features = features + skips.pop() if features.requires_grad else features.add_(skips.pop())
            features = stage(features)
        return self.head(features, packed)

    def fold(self) -> None:
        for unit in [module for module in self.modules() if isinstance(module, _Unit)]:
            unit.fold()
