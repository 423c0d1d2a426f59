"""Pieces that the U-shaped networks share."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from math import ceil, prod
from operator import lt
from typing import Any, TypedDict

import torch
import torch.nn.functional as F
from torch import Tensor, nn

VESSEL_PRIOR_LOGIT = -3.0  # vessels are rare; starting there saves the first hundred steps
_CACHED_VALUES = 2**20
_ONE_DNN = torch.backends.mkldnn.is_available()


class LevelSpec(TypedDict):
    """One resolution. The first level's `stride` packs blocks of the scan into channels."""

    stride: Sequence[int]
    kernel: Sequence[int]
    width: int


def total_stride(levels: Sequence[LevelSpec]) -> tuple[int, ...]:
    return tuple(prod(level["stride"][axis] for level in levels) for axis in range(3))


def pack(volumes: Tensor, block: Sequence[int]) -> Tensor:
    """Move each block of voxels into the channels: (N, C, Z, Y, X) -> (N, block × C, Z/a, Y/b, X/c)."""
    (batch, channels, depth, height, width), (a, b, c) = volumes.shape, block
    blocks = volumes.reshape(batch, channels, depth // a, a, height // b, b, width // c, c)
    # In two copies, each along whole rows: one copy would move two values at a time, and be far slower.
    planar = blocks.permute(0, 3, 5, 7, 1, 2, 4, 6).flatten(1, 4)
    return planar.movedim(1, -1).contiguous().movedim(-1, 1)


def unpack(packed: Tensor, block: Sequence[int]) -> Tensor:
    """The inverse of `pack`."""
    (batch, _, depth, height, width), (a, b, c) = packed.shape, block
    blocks = packed.permute(0, 2, 3, 4, 1).reshape(batch, depth, height, width, a, b, c, -1)
    return blocks.permute(0, 7, 1, 4, 2, 5, 3, 6).reshape(batch, -1, depth * a, height * b, width * c)


def pooled(volumes: Tensor, cell: Sequence[int], reduce: Callable[[Tensor, int], Tensor]) -> Tensor:
    """`reduce`, such as `torch.amax`, over each cell of (N, C, Z, Y, X). Far faster than torch's pooling."""
    a, b, c = cell
    rows = reduce(reduce(volumes.unflatten(3, (-1, b)).unflatten(2, (-1, a)), 3), 4)
    return reduce(rows.unflatten(4, (-1, c)).movedim(-1, 0).contiguous(), 0)


def is_predicting(module: nn.Module) -> bool:
    """Whether it runs just for its output, and is not being trained, compiled or exported."""
    return not (module.training or torch.is_grad_enabled() or torch.compiler.is_compiling())


def by_planes(job: Callable[..., Tensor], *volumes: Tensor, multiple: int = 1) -> Tensor:
    """`job` on a few planes of (N, C, Z, Y, X) at a time, so that its temporaries stay in a CPU's cache."""
    planes = multiple * max(_CACHED_VALUES // (multiple * volumes[0][:, :, 0].numel()), 1)
    if not volumes[0].is_cpu or planes >= volumes[0].shape[2]:
        return job(*volumes)
    return joined(
        map(job, *(volume.split(planes, 2) for volume in volumes), strict=True), volumes[0].shape[2] / planes
    )


def joined(slabs: Iterator[Tensor], length: float) -> Tensor:
    """Slabs along z, which together are `length` times the first. Unlike `cat`, this holds one at a time."""
    first = next(slabs)
    batch, channels, planes, *plane = first.shape
    whole = first.new_empty(batch, ceil(planes * length - 1e-6), *plane, channels).movedim(-1, 1)
    for part, slab in zip(whole.split(planes, 2), chain([first], slabs), strict=True):
        part.copy_(slab)
    return whole


class _Convolution(nn.Conv3d):
    """Steers round two faults of the CPU's convolutions on small inputs."""

    def forward(self, features: Tensor) -> Tensor:
        if self.training and any(map(lt, features.shape[2:], self.kernel_size, strict=True)):
            # oneDNN's bfloat16 weight gradient is wrong where it pads an input smaller than the kernel.
            margins = [size // 2 for size in reversed(self.kernel_size) for _ in range(2)]
            return nn.functional.conv3d(nn.functional.pad(features, margins), self.weight, self.bias)
        is_float32 = features.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        if _ONE_DNN and features.is_cpu and is_float32 and is_predicting(self):
            # For one small volume, torch would choose a method that takes five times as long.
            geometry: tuple[Any, ...] = self.padding, self.stride, self.dilation, self.groups
            return torch.mkldnn_convolution(features, self.weight, self.bias, *geometry)
        return super().forward(features)


def convolution(before: int, after: int, kernel: Sequence[int], *, bias: bool = False) -> nn.Conv3d:
    """A convolution that keeps the size."""
    z, y, x = kernel
    return _Convolution(before, after, (z, y, x), padding=(z // 2, y // 2, x // 2), bias=bias)


def downward(before: int, after: int, stride: Sequence[int]) -> nn.Conv3d:
    z, y, x = stride
    return nn.Conv3d(before, after, (z, y, x), (z, y, x), bias=False)


def upward(before: int, after: int, stride: Sequence[int]) -> nn.ConvTranspose3d:
    z, y, x = stride
    return nn.ConvTranspose3d(before, after, (z, y, x), (z, y, x), bias=False)


class InstanceNorm(nn.InstanceNorm3d):
    """As a batch norm of each sample, which keeps the channels last. Torch's own copies them to the front."""

    def forward(self, features: Tensor) -> Tensor:
        if torch.compiler.is_compiling():
            return super().forward(features)
        samples = [
            F.batch_norm(sample, None, None, self.weight, self.bias, training=True, eps=self.eps)
            for sample in features.split(1)
        ]
        return samples[0] if len(samples) == 1 else torch.cat(samples)


def normalization(kind: str, width: int) -> nn.Module:
    return {"batch": nn.BatchNorm3d, "instance": InstanceNorm}[kind](width)


class Head(nn.Module):
    """From packed features to full-size logits.

    Features on a coarser grid place an edge only roughly. So they also set a gain on each voxel's own
    intensity, which amounts to a learned local threshold.
    """

    def __init__(self, width: int, channels: int, classes: int, block: Sequence[int], views: int = 1) -> None:
        super().__init__()
        self.block, self.voxels, self.views = block, prod(block), views
        self.sizes = [self.voxels * classes, views * self.voxels * channels if self.voxels > 1 else 0]
        self.linear = nn.Conv3d(width, sum(self.sizes), 1)
        offsets, gains = self.linear.bias.data.split(self.sizes)  # type: ignore[union-attr]
        offsets.fill_(VESSEL_PRIOR_LOGIT)
        gains.fill_(0.5 / (views * channels))

    def forward(self, features: Tensor, packed_scans: Tensor) -> Tensor:
        # As a matrix product: CPUs are slow at 1×1×1 convolutions in float32.
        mixed = F.linear(features.movedim(1, -1), self.linear.weight.flatten(1), self.linear.bias)
        if self.voxels == 1:
            return mixed.movedim(-1, 1)
        offsets, gains = mixed.split(self.sizes, dim=-1)
        by_view = (gains * packed_scans.movedim(1, -1)).chunk(self.views, -1)
        gained = sum(by_view[1:], by_view[0]).unflatten(-1, (self.voxels, -1))
        if gained.shape[-1] > 1:
            gained = gained.sum(-1, keepdim=True)
        logits = offsets.unflatten(-1, (self.voxels, -1)) + gained
        return unpack(logits.flatten(-2).movedim(-1, 1), self.block)
