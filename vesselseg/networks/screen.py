"""A tiny network that says, per cell of 4³ voxels, whether a model's network may find a vessel there."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vesselseg.networks.layers import by_planes, convolution, pooled
from vesselseg.networks.local_contrast import compressed

CELL = 4
_WIDTH = 8


def _whole_cells(volumes: Tensor) -> Tensor:
    margins = [margin for size in reversed(volumes.shape[2:]) for margin in (0, -size % CELL)]
    return F.pad(volumes.float(), margins, "replicate") if any(margins) else volumes.float()


def cell_peaks(volumes: Tensor) -> Tensor:
    return pooled(_whole_cells(volumes), (CELL,) * 3, torch.amax)


def cell_features(scans: Tensor) -> Tensor:
    """The highest, mean and lowest value of each cell: (N, 3 × channels, z, y, x)."""

    def of_slab(slab: Tensor) -> Tensor:
        whole = _whole_cells(slab)
        return torch.cat(
            [pooled(whole, (CELL,) * 3, reduce) for reduce in (torch.amax, torch.mean, torch.amin)], 1
        )

    features = compressed(by_planes(of_slab, scans, multiple=CELL))
    return features.contiguous(memory_format=torch.channels_last_3d)


class Screen(nn.Module):
    """From `cell_features`, a score (N, 1, z, y, x) that is positive where the network should look."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = convolution(3 * channels, _WIDTH, (3, 3, 3), bias=True)
        self.second = convolution(_WIDTH, _WIDTH, (3, 3, 3), bias=True)
        self.first.padding = self.second.padding = (0, 0, 0)
        self.score = nn.Linear(2 * _WIDTH, 1)

    def forward(self, features: Tensor) -> Tensor:
        # Beside zeros, the cells of a thin training patch would look unlike those of a whole scan.
        near = self.first(F.pad(features, [2] * 6, "replicate")).relu()
        both = torch.cat([near[..., 1:-1, 1:-1, 1:-1], self.second(near).relu()], 1)
        return self.score(both.movedim(1, -1)).movedim(-1, 1)
