"""Each voxel against its own surroundings: inputs that hold under a bias field, any gain and any offset."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from vesselseg.networks.layers import pooled

VIEWS = 3  # of each channel: its intensity, its contrast to the noise, and its share of the nearby peak

_SURROUNDINGS, _PEAK = 7, 3  # the widths of the two windows, in cells
REACH_IN_CELLS = _SURROUNDINGS // 2 + 1
_LEAST_ROUGHNESS = 0.02  # where blood is about 4: keeps flat regions from magnifying rounding errors


def _sliding(pool: Callable[..., Tensor], cells: Tensor, width: int) -> Tensor:
    cells = F.pad(cells, [width // 2] * 6, mode="replicate")
    for size in ((width, 1, 1), (1, width, 1), (1, 1, width)):
        cells = pool(cells, size, 1)
    return cells


def means_and_peaks(scans: Tensor, cell: Sequence[int]) -> Tensor:
    """Of each cell of voxels: (N, 2 × channels, z, y, x), as float32."""
    return torch.cat([pooled(scans.float(), cell, reduce) for reduce in (torch.mean, torch.amax)], 1)


def local_statistics(cells: Tensor, blocks_per_cell: Sequence[int]) -> Tensor:
    """Per block of a packed scan: the mean around it, and the gains that give the other two views.

    From `means_and_peaks`, gives (N, 3 × channels, z, y, x).
    """
    (means, peaks), channels = cells.contiguous().chunk(2, 1), cells.shape[1] // 2
    around = _sliding(F.avg_pool3d, torch.cat([means, peaks - means], 1), _SURROUNDINGS)
    background, roughness = around[:, :channels], around[:, channels:] + _LEAST_ROUGHNESS
    height = torch.maximum(_sliding(F.max_pool3d, peaks, _PEAK) - background, roughness)
    fields = torch.cat([background, 2 / roughness, 2 / height], 1)
    return F.interpolate(fields, scale_factor=tuple(map(float, blocks_per_cell)), mode="trilinear")


def compressed(values: Tensor) -> Tensor:
    """Like a square root far from 0, so that faint vessels count beside bright ones."""
    return values * values.abs().add_(1).rsqrt_()


def contrast_views(packed: Tensor, statistics: Tensor) -> Tensor:
    """The `VIEWS` of a packed scan, one after the other along its channels."""
    channels, voxels = statistics.shape[1] // VIEWS, packed.movedim(1, -1)
    # Repeated for each voxel of a block by a matrix product: broadcasting over so few values is slow.
    repeats = torch.eye(VIEWS * channels, dtype=packed.dtype, device=packed.device).unflatten(
        1, (VIEWS, 1, -1)
    )
    repeats = repeats.expand(-1, -1, packed.shape[1] // channels, -1).flatten(2)
    rows = statistics.movedim(1, -1).flatten(0, 3).to(packed.dtype).contiguous()
    with torch.autocast(packed.device.type if packed.device.type != "meta" else "cpu", enabled=False):
        background, by_noise, by_peak = (
            (rows @ one.contiguous()).view(voxels.shape) for one in repeats.unbind(1)
        )
    contrast = voxels - background
    views = [compressed(voxels), compressed(contrast * by_noise), (contrast * by_peak).clamp_(min=-2)]
    return torch.cat(views, -1).movedim(-1, 1)
