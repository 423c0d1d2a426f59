"""HessNet: learned filters, their Hessians, and a tiny per-voxel perceptron."""

from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vesselseg.networks.base import Network
from vesselseg.networks.layers import pack
from vesselseg.networks.on_demand import (
    Features,
    Lattice,
    SparseLogits,
    as_rows,
    convolved,
    packed_kernel,
    remembered,
    taken,
)

BLOCKS, FILTERS, HIDDEN = 4, 8, 10
_ENTRIES = [(0, 0), (1, 1), (2, 2), (0, 1), (0, 2), (1, 2)]
_REACH = 6  # 2 each for the filter, the Hessian and the head
_CPU_CHUNK_VOXELS = 2**17  # keeps the 40 hidden maps in the processor's cache
_GPU_CHUNK_VOXELS = 2**22


def hessian(volumes: Tensor) -> Tensor:
    """The 6 distinct entries, by central differences applied twice: (N, C, ...) -> (N, 6 C, ... - 4)."""

    def difference(values: Tensor, axis: int) -> Tensor:
        def shifted(step: int) -> Tensor:
            offsets = [1 + step * (other == axis) for other in range(3)]
            return values[(..., *(slice(offset, offset - 2 or None) for offset in offsets))]

        return (shifted(1) - shifted(-1)) / 2

    return torch.stack([difference(difference(volumes, a), b) for a, b in _ENTRIES], dim=2).flatten(1, 2)


class HessNet(Network):
    """Four Hessian blocks and a head: 6,630 parameters for one channel and one class."""

    reach = (_REACH,) * 3
    values_per_voxel = 12

    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        # The blocks share nothing: they are the groups of these three layers.
        self.filters = nn.Conv3d(channels, BLOCKS * FILTERS, 5, bias=False)
        self.hidden = nn.Conv3d(BLOCKS * FILTERS * len(_ENTRIES), BLOCKS * HIDDEN, 1, groups=BLOCKS)
        self.maps = nn.Conv3d(BLOCKS * HIDDEN, BLOCKS, 1, groups=BLOCKS)
        self.head = nn.Conv3d(channels + BLOCKS, classes, 5)

    def forward(self, scans: Tensor) -> Tensor:
        padded = F.pad(scans, [_REACH] * 6, mode="replicate")
        return self.plain(padded) if torch.compiler.is_compiling() else self.folded(padded)

    def plain(self, padded: Tensor) -> Tensor:
        """The network as the paper states it."""
        maps = self.maps(self.hidden(hessian(self.filters(padded))).relu()).sigmoid()
        return self.head(torch.cat([padded[..., 4:-4, 4:-4, 4:-4], maps], dim=1))

    def folded_kernel(self) -> Tensor:
        """Filter, Hessian and hidden layer as one 9³ kernel (40, channels, 9, 9, 9)."""
        with torch.autocast(self.filters.weight.device.type, enabled=False):
            # Second differences are symmetric, so they may be applied to the filters instead of the scan.
            stencils = hessian(F.pad(self.filters.weight, [4] * 6).transpose(0, 1))
            return F.conv3d(stencils, self.hidden.weight, groups=BLOCKS).transpose(0, 1)

    def on_demand(self, scan: Tensor) -> SparseLogits:
        """On blocks of 2³ voxels, whose neighbourhoods are fewer and longer pieces of memory."""
        block, shape = (2, 2, 2), scan.shape[2:]
        margins = [margin for size in reversed(shape) for margin in (_REACH, _REACH + size % 2)]
        voxels = as_rows(pack(F.pad(scan, margins, mode="replicate"), block))
        lattice = Lattice(tuple((size + 1) // 2 for size in shape), _REACH // 2)

        def convolution(source: Features, weight: Tensor, bias: Any) -> Features:
            return convolved(lattice, source, packed_kernel(weight).to(scan.dtype), bias.repeat(8))

        hidden = convolution(partial(taken, voxels), self.folded_kernel(), self.hidden.bias)
        mixing = torch.block_diag(*self.maps.weight.flatten(1))

        def features(points: np.ndarray) -> Tensor:
            maps = F.linear(hidden(points).relu_().view(len(points), 8, -1), mixing, self.maps.bias).sigmoid()
            return torch.cat([taken(voxels, points).view(len(points), 8, -1), maps], -1).flatten(1)

        head = convolution(remembered(lattice, features, zero_margin=False), self.head.weight, self.head.bias)

        def logits_at(points: np.ndarray) -> Tensor:
            return head(points).view(len(points), *block, -1).movedim(-1, 1)

        return SparseLogits(lattice, block, self.head.out_channels, logits_at)

    def folded(self, padded: Tensor) -> Tensor:
        """The same function as dense 2D convolutions, plane by plane, which CPUs run several times faster."""
        kernel = self.folded_kernel().flatten(1, 2).contiguous(memory_format=torch.channels_last)
        mixing = torch.block_diag(*self.maps.weight.flatten(1))
        head = self.head.weight.movedim(2, 0).flatten(0, 1).contiguous(memory_format=torch.channels_last)

        def head_shares(stacks: Tensor) -> Tensor:
            """From the 9 planes around each plane (n, Y, X, channels, 9), its share of 5 output planes."""
            hidden = F.conv2d(stacks.flatten(3).contiguous().permute(0, 3, 1, 2), kernel, self.hidden.bias)
            maps = F.linear(hidden.relu_().permute(0, 2, 3, 1), mixing, self.maps.bias).sigmoid()
            features = torch.cat([stacks[:, 4:-4, 4:-4, :, 4].to(maps.dtype), maps], dim=-1)
            return F.conv2d(features.permute(0, 3, 1, 2), head)

        depth = padded.shape[2] - 2 * _REACH
        planes = max(
            (_CPU_CHUNK_VOXELS if padded.is_cpu else _GPU_CHUNK_VOXELS) // padded[0, 0, 0].numel(), 1
        )
        logits = []
        for scan in padded:
            stacks = scan.movedim(0, -1).unfold(0, 9, 1)
            shares = torch.cat([head_shares(chunk) for chunk in stacks.split(planes)]).unflatten(1, (5, -1))
            total = shares[:depth, 0].float()
            for offset in range(1, 5):
                total = total + shares[offset : offset + depth, offset]
            logits.append(total.transpose(0, 1))
        return torch.stack(logits) + self.head.bias.view(-1, 1, 1, 1)  # type: ignore[union-attr]
