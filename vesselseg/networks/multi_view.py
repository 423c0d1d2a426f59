"""DiCo's multi-view integration: one shrunken view of a patch and its four quarters, recomposed."""

from collections.abc import Sequence
from math import prod

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vesselseg.networks.base import against_background
from vesselseg.networks.layers import convolution, pack, unpack

VIEW_SPLIT = (1, 2, 2)


def view_size(patch: Sequence[int]) -> tuple[int, ...]:
    return tuple(size // parts for size, parts in zip(patch, VIEW_SPLIT, strict=True))


def split_views(patches: Tensor) -> Tensor:
    """(N, C, Z, Y, X) -> (5 N, C, Z, Y/2, X/2), the global views first."""
    quarters = [quarter for half in patches.chunk(2, dim=3) for quarter in half.chunk(2, dim=4)]
    shrunken = F.avg_pool3d(patches.float(), VIEW_SPLIT).to(patches.dtype)  # trilinear, at this factor
    return torch.cat([shrunken, *quarters])


def join_views(views: Tensor) -> tuple[Tensor, Tensor]:
    """The global view enlarged and the local views side by side, both (N, C, Z, Y, X)."""
    shrunken, *quarters = views.chunk(5)
    local = torch.cat([torch.cat(quarters[:2], dim=4), torch.cat(quarters[2:], dim=4)], dim=3)
    return F.interpolate(shrunken, local.shape[2:], mode="trilinear"), local


class MultiView(nn.Module):
    """Runs `network` on five views of patches of `size`, and recomposes them packed by `block`.

    With `residual`, the recomposition only corrects the quarters' own logits, and starts by changing nothing.
    Without it, as in the paper, it must first learn to pass on what `network` knows.
    """

    def __init__(
        self,
        network: nn.Module,
        classes: int,
        size: Sequence[int],
        block: Sequence[int],
        *,
        residual: bool = False,
    ) -> None:
        super().__init__()
        self.network, self.block, self.residual = network, block, residual
        logits, width, kernel = (classes + 1) * prod(block), 32, (3, 3, 3)
        self.smooth = nn.Sequential(
            convolution(logits, width, kernel, bias=True),
            nn.BatchNorm3d(width),
            nn.ReLU(inplace=True),
            convolution(width, logits, kernel, bias=True),
            nn.BatchNorm3d(logits),
            nn.ReLU(inplace=True),
        )
        self.mix_in = convolution(logits, width, kernel, bias=True)
        self.depth_norm = nn.Sequential(nn.LayerNorm(size[0] // block[0]), nn.Dropout(0.1))
        self.mix_out = convolution(width, logits, kernel, bias=True)
        if residual:
            for weight in self.mix_out.parameters():
                nn.init.zeros_(weight)

    def forward(self, patches: Tensor) -> Tensor:
        with_background = F.pad(self.network(split_views(patches)), [0, 0, 0, 0, 0, 0, 1, 0])
        whole, local = (pack(logits, self.block) for logits in join_views(with_background))
        mixed = self.mix_in(self.smooth(local) + whole)
        mixed = self.depth_norm(mixed.transpose(2, -1)).transpose(2, -1)
        mixed = self.mix_out(mixed)
        return against_background(unpack(mixed + local if self.residual else mixed, self.block))
