"""UNETR: a vision transformer whose hidden states feed a convolutional decoder."""

from collections.abc import Sequence
from itertools import pairwise
from math import prod

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vesselseg.networks.base import Network
from vesselseg.networks.layers import Head, LevelSpec, convolution, normalization, pack, total_stride, upward


class _Residual(nn.Module):
    def __init__(self, before: int, level: LevelSpec, norm: str) -> None:
        super().__init__()
        width, kernel = level["width"], level["kernel"]
        self.body = nn.Sequential(
            convolution(before, width, kernel),
            normalization(norm, width),
            nn.LeakyReLU(inplace=True),
            convolution(width, width, kernel),
            normalization(norm, width),
        )
        self.shortcut: nn.Module = nn.Identity()
        if before != width:
            self.shortcut = nn.Sequential(convolution(before, width, (1, 1, 1)), normalization(norm, width))

    def forward(self, features: Tensor) -> Tensor:
        return F.leaky_relu(self.body(features) + self.shortcut(features))


class Unetr(Network):
    """Takes inputs of exactly `size`. The last level is the grid of tokens, and its width their length."""

    def __init__(
        self,
        channels: int,
        classes: int,
        levels: Sequence[LevelSpec],
        norm: str,
        size: Sequence[int],
        layers: int,
        heads: int,
    ) -> None:
        super().__init__()
        self.block, self.multiple = levels[0]["stride"], total_stride(levels)
        hidden = levels[-1]["width"]
        tokens = prod(size) // prod(self.multiple)
        self.embedding = nn.Linear(channels * prod(self.multiple), hidden)
        self.positions = nn.Parameter(torch.empty(tokens, hidden).uniform_(-0.035, 0.035))
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                hidden, heads, 4 * hidden, 0.0, "gelu", batch_first=True, norm_first=True
            )
            for _ in range(layers)
        )
        self.last_norm = nn.LayerNorm(hidden)

        def from_tokens(target: int) -> nn.Sequential:
            level = levels[target]
            path: list[nn.Module] = [upward(hidden, level["width"], levels[-1]["stride"])]
            for below in reversed(levels[target + 1 : -1]):
                path.append(upward(level["width"], level["width"], below["stride"]))
                path.append(_Residual(level["width"], level, norm))
            return nn.Sequential(*path)

        middle = range(1, len(levels) - 1)
        self.tapped = [index * layers // (len(levels) - 1) for index in middle]
        self.from_scan = _Residual(channels * prod(self.block), levels[0], norm)
        self.from_tokens = nn.ModuleList(from_tokens(index) for index in middle)
        self.ups = nn.ModuleList(
            upward(level["width"], above["width"], level["stride"]) for above, level in pairwise(levels)
        )
        self.decoder = nn.ModuleList(_Residual(2 * level["width"], level, norm) for level in levels[:-1])
        self.head = Head(levels[0]["width"], channels, classes, self.block)

    def forward(self, scans: Tensor) -> Tensor:
        patches = pack(scans, self.multiple).movedim(1, -1)

        def as_volume(tokens: Tensor) -> Tensor:
            return tokens.unflatten(1, patches.shape[1:4]).movedim(-1, 1)

        states = [self.embedding(patches.flatten(1, 3)) + self.positions]
        for layer in self.layers:
            states.append(layer(states[-1]))
        packed = pack(scans, self.block)
        skips = [self.from_scan(packed)]
        skips += [
            path(as_volume(states[at + 1])) for path, at in zip(self.from_tokens, self.tapped, strict=True)
        ]
        features = as_volume(self.last_norm(states[-1]))
        for up, stage in zip(reversed(self.ups), reversed(self.decoder), strict=True):
            features = stage(torch.cat([up(features), skips.pop()], dim=1))
        return self.head(features, packed)
