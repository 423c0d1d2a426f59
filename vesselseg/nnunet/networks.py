"""nnU-Net's plain and residual-encoder U-Nets, for prediction only."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from math import prod

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vesselseg.networks.base import Network, against_background
from vesselseg.networks.layers import InstanceNorm, LevelSpec, total_stride

_UNSTRIDED = (1, 1, 1)

# Aliases, and the biases that an instance norm takes away again.
_UNUSED = re.compile(r"^decoder\.encoder\.|\.all_modules\.|\.conv\.bias$")
_RENAMED = {
    r"^encoder\.stem\.convs\.0": "stem",
    r"^(encoder|decoder)\.stages\.(\d+)\.(0\.convs|convs|blocks)": r"\1.\2",
    r"\.skip\.\d": ".skip",
    r"^decoder\.transpconvs": "ups",
    r"^decoder\.seg_layers": "heads",
}


def own_name(stored: str) -> str | None:
    """The key in `NnUNet.state_dict()` for a key of nnU-Net's, or None if prediction does not need it."""
    if _UNUSED.search(stored):
        return None
    for pattern, replacement in _RENAMED.items():
        stored = re.sub(pattern, replacement, stored)
    return stored


def _in_float32(layer: nn.Module, features: Tensor) -> Tensor:
    with torch.autocast(features.device.type, enabled=False):
        return layer(features.float())


class _Unit(nn.Module):
    is_first = is_last = False

    def __init__(
        self, before: int, after: int, kernel: Sequence[int], stride: Sequence[int], slope: float | None
    ) -> None:
        super().__init__()
        (z, y, x), (a, b, c) = kernel, stride
        self.conv = nn.Conv3d(before, after, (z, y, x), (a, b, c), (z // 2, y // 2, x // 2), bias=False)
        self.norm, self.slope = InstanceNorm(after, affine=True), slope

    def forward(self, features: Tensor) -> Tensor:
        features = _in_float32(self.conv, features) if self.is_first else self.conv(features)
        features = self.norm(features.float() if self.is_last else features)
        return features if self.slope is None else F.leaky_relu_(features, self.slope)


class _Residual(nn.Module):
    def __init__(self, before: int, after: int, kernel: Sequence[int], stride: Sequence[int], slope: float):
        super().__init__()
        self.stride, self.slope = tuple(stride), slope
        self.conv1 = _Unit(before, after, kernel, stride, slope)
        self.conv2 = _Unit(after, after, kernel, _UNSTRIDED, None)
        self.skip = nn.Identity() if before == after else _Unit(before, after, (1, 1, 1), _UNSTRIDED, None)

    def forward(self, features: Tensor) -> Tensor:
        shortcut = self.skip(_block_means(features, self.stride))
        return F.leaky_relu_(self.conv2(self.conv1(features)).add_(shortcut), self.slope)


def _block_means(features: Tensor, block: tuple[int, ...]) -> Tensor:
    """`avg_pool3d`, which on a CPU would leave both 16 bits and the channels-last layout."""
    if block == _UNSTRIDED:
        return features
    a, b, c = block
    corners = [features[..., i::a, j::b, k::c] for i in range(a) for j in range(b) for k in range(c)]
    total = corners[0].to(torch.float32, copy=True)
    for corner in corners[1:]:
        total += corner
    return total.div_(prod(block)).to(features.dtype)


class NnUNet(Network):
    """`encoder` counts each level's convolutions or blocks from the top, `decoder` from the bottom."""

    precise_input = True

    def __init__(
        self,
        channels: int,
        classes: int,
        levels: Sequence[LevelSpec],
        encoder: Sequence[int],
        decoder: Sequence[int],
        residual: bool,
        slope: float = 0.01,
    ) -> None:
        super().__init__()

        def stage(kind: type, before: int, level: LevelSpec, stride: Sequence[int], count: int) -> nn.Module:
            width, kernel = level["width"], level["kernel"]
            rest = [kind(width, width, kernel, _UNSTRIDED, slope) for _ in range(count - 1)]
            return nn.Sequential(kind(before, width, kernel, stride, slope), *rest)

        top = levels[0]
        self.stem = (
            _Unit(channels, top["width"], top["kernel"], _UNSTRIDED, slope) if residual else nn.Identity()
        )
        widths = [top["width"] if residual else channels, *(level["width"] for level in levels[:-1])]
        self.encoder = nn.ModuleList(
            stage(_Residual if residual else _Unit, before, level, level["stride"], count)
            for before, level, count in zip(widths, levels, encoder, strict=True)
        )
        self.ups, self.decoder, self.heads = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        for (below, level), count in zip(pairwise(reversed(levels)), decoder, strict=True):
            z, y, x = below["stride"]
            self.ups.append(nn.ConvTranspose3d(below["width"], level["width"], (z, y, x), (z, y, x)))
            self.decoder.append(stage(_Unit, 2 * level["width"], level, _UNSTRIDED, count))
            self.heads.append(nn.Conv3d(level["width"], classes, 1))  # all but the last serve training
        # Most of the error of 16 bits would arise at the two ends, so those stay in float32.
        units = [module for module in self.modules() if isinstance(module, _Unit)]
        units[0].is_first = units[-1].is_last = True
        self.multiple = total_stride(levels)
        self.values_per_voxel = 8 * top["width"] + 4 * classes

    def take_weights(self, weights: Mapping[str, Tensor]) -> None:
        """Adopt nnU-Net's tensors, keyed by `own_name`. Its heads also have a row for the background."""
        converted = {
            name: against_background(value[None])[0] if name.startswith("heads.") else value
            for name, value in weights.items()
        }
        self.load_state_dict(converted, assign=True)

    def forward(self, scans: Tensor) -> Tensor:
        # Strides that say "channels last" even for one channel, so that the first convolution keeps to it.
        features = self.stem(scans.to(memory_format=torch.channels_last_3d))
        skips = []
        for stage in self.encoder:
            skips.append(features := stage(features))
        skips.pop()
        for up, stage in zip(self.ups, self.decoder, strict=True):
            features = stage(torch.cat([up(features), skips.pop()], dim=1))
        return _in_float32(self.heads[-1], features)
