"""DiCo's discriminator, which tells labels from predictions by their shape."""

import torch
from torch import Tensor, nn


class Discriminator(nn.Module):
    """Gives one logit per patch, high for a true label.

    With `dimensions=2` it sees maximum-intensity projections along z, and otherwise the volumes.
    """

    def __init__(self, channels: int, classes: int, width: int, dimensions: int) -> None:
        super().__init__()
        self.projects = dimensions == 2
        layer, dropout = (nn.Conv2d, nn.Dropout2d) if self.projects else (nn.Conv3d, nn.Dropout3d)
        padding = nn.ZeroPad2d if self.projects else nn.ZeroPad3d

        def halving(before: int, after: int) -> nn.Module:
            # Padded apart from the convolution, whose own padding fails on tiny bfloat16 inputs.
            return nn.Sequential(padding(1), layer(before, after, 4, 2))

        # The fusion module: one convolution of the scan and one of the mask, summed.
        self.from_scan, self.from_mask = halving(channels, width), halving(classes, width)
        stages: list[nn.Module] = []
        for before in (width, 2 * width, 4 * width):
            stages += [nn.LeakyReLU(0.2), dropout(0.5), halving(before, 2 * before)]
        self.body = nn.Sequential(*stages, nn.LeakyReLU(0.2))
        self.verdict = nn.Linear(8 * width, 1)

    def forward(self, scans: Tensor, masks: Tensor) -> Tensor:
        """`masks` (N, classes, Z, Y, X) holds probabilities."""
        fused = self.from_scan(self._view(scans)) + self.from_mask(self._view(masks))
        return self.verdict(self.body(fused).flatten(2).mean(2))[:, 0]

    def _view(self, volumes: Tensor) -> Tensor:
        view = volumes.amax(2) if self.projects else volumes
        # Four halvings need 16 voxels a side, which a thin patch lacks.
        missing = [amount for size in reversed(view.shape[2:]) for amount in (0, max(16 - size, 0))]
        return torch.nn.functional.pad(view, missing)
