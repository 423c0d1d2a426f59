"""nnU-Net's plain and residual-encoder U-Nets, for prediction only."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from math import prod
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vesselseg.networks.base import Network, against_background
from vesselseg.networks.layers import InstanceNorm, LevelSpec, is_predicting, total_stride
from vesselseg.nnunet import winograd

_UNSTRIDED = (1, 1, 1)
# Under these, Winograd's transforms cost what they save. Measured on nnU-Net's default widths, with AVX2.
_WINOGRAD_CHANNELS, _WINOGRAD_PIXELS = 16, 500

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


def _in_float32(layer: Callable[[Tensor], Tensor], features: Tensor) -> Tensor:
    with torch.autocast(features.device.type, enabled=False):
        return layer(features.float())


class _Unit(nn.Module):
    is_first = is_last = False
    may_overwrite = False  # whether nothing else reads its first input

    def __init__(
        self, before: int, after: int, kernel: Sequence[int], stride: Sequence[int], slope: float | None
    ) -> None:
        super().__init__()
        (z, y, x), (a, b, c) = kernel, stride
        self.conv = nn.Conv3d(before, after, (z, y, x), (a, b, c), (z // 2, y // 2, x // 2), bias=False)
        self.norm, self.slope = InstanceNorm(after, affine=True), slope

    def forward(self, inputs: Tensor | Sequence[Tensor]) -> Tensor:
        """Several inputs are joined along their channels."""
        parts = [inputs] if isinstance(inputs, Tensor) else inputs
        is_plain_cpu = parts[0].is_cpu and not torch.is_autocast_enabled("cpu")
        if is_plain_cpu and is_predicting(self) and torch.backends.mkldnn.is_available():
            features = self._normalize_in_place(self._convolve_on_cpu(parts))
        else:
            features = _in_float32(self.conv, _joined(parts)) if self.is_first else self.conv(_joined(parts))
            features = self.norm(features.float() if self.is_last else features)
        return features if self.slope is None else F.leaky_relu_(features, self.slope)

    def _convolve_on_cpu(self, parts: Sequence[Tensor]) -> Tensor:
        conv, first = self.conv, parts[0].movedim(1, -1)
        is_large = conv.in_channels >= _WINOGRAD_CHANNELS and prod(first.shape[2:4]) >= _WINOGRAD_PIXELS
        if not (is_large and conv.kernel_size[0] == 3 and conv.stride == _UNSTRIDED):
            geometry: tuple[Any, ...] = conv.padding, conv.stride, conv.dilation, conv.groups
            return torch.mkldnn_convolution(_joined(parts), conv.weight, None, *geometry)
        # New memory is dear: faulting in a map's pages can take as long as convolving it.
        fits = self.may_overwrite and first.shape[-1] == conv.out_channels and first.is_contiguous()
        out = first if fits else first.new_empty(*first.shape[:-1], conv.out_channels)
        for sample, target in enumerate(out):
            winograd.convolve([part[sample].movedim(0, -1) for part in parts], conv.weight, target)
        return out.movedim(-1, 1)

    def _normalize_in_place(self, features: Tensor) -> Tensor:
        for values in features.movedim(1, -1):
            # Column by column, since one float32 sum over a whole map is off in the third digit.
            columns = torch.batch_norm_update_stats(values.flatten(2).flatten(0, 1), None, None, 0)
            means, variances = (figures.view(values.shape[2:]) for figures in columns)
            mean, variance = means.mean(0), variances.mean(0) + means.var(0, correction=0)
            gain = self.norm.weight * (variance + self.norm.eps).rsqrt()
            torch.addcmul(self.norm.bias - mean * gain, values, gain, out=values)
        return features


def _joined(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts), dim=1)


class _Residual(nn.Module):
    def __init__(self, before: int, after: int, kernel: Sequence[int], stride: Sequence[int], slope: float):
        super().__init__()
        self.stride, self.slope = tuple(stride), slope
        self.conv1 = _Unit(before, after, kernel, stride, slope)
        self.conv2 = _Unit(after, after, kernel, _UNSTRIDED, None)
        self.conv2.may_overwrite = True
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

        def stage(kind: type, before: int, level: LevelSpec, stride: Sequence[int], count: int) -> Any:
            width, kernel = level["width"], level["kernel"]
            rest = [kind(width, width, kernel, _UNSTRIDED, slope) for _ in range(count - 1)]
            layers = [kind(before, width, kernel, stride, slope), *rest]
            for layer in rest if kind is _Unit else ():
                layer.may_overwrite = True
            return nn.Sequential(*layers)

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
            self.decoder.append(joining := stage(_Unit, 2 * level["width"], level, _UNSTRIDED, count))
            joining[0].may_overwrite = True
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
            features = stage([up(features), skips.pop()])
        head: Any = self.heads[-1]  # as a matrix product, for which no copy of the features is made
        mixing = partial(F.linear, weight=head.weight.flatten(1), bias=head.bias)
        return _in_float32(mixing, features.movedim(1, -1)).movedim(-1, 1)
