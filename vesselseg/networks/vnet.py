"""A V-Net: strided convolutions down, transposed ones up, and skips that are added."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice, pairwise
from math import prod
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from vesselseg.geometry.grid import round_up
from vesselseg.networks.base import Network
from vesselseg.networks.int8 import Int8Convolution
from vesselseg.networks.layers import (
    Head,
    LevelSpec,
    by_planes,
    convolution,
    downward,
    is_predicting,
    joined,
    normalization,
    pack,
    total_stride,
    upward,
)
from vesselseg.networks.local_contrast import (
    REACH_IN_CELLS,
    VIEWS,
    contrast_views,
    local_statistics,
    means_and_peaks,
)
from vesselseg.networks.on_demand import (
    Features,
    Lattice,
    SparseLogits,
    added,
    as_rows,
    as_volume,
    convolved,
    remembered,
    transposed,
)

_LEAST_INT8_INPUTS = 400  # per output. With fewer, converting costs more than it saves.
_SLABS, _SLAB_VOXELS = 12, 2**21  # at most so many slabs, of at least so many voxels


class _Unit(nn.Sequential):
    def __init__(self, layer: nn.Conv3d | nn.ConvTranspose3d, norm: str) -> None:
        super().__init__(layer, normalization(norm, layer.out_channels), nn.ReLU(inplace=True))

    def fold(self) -> None:
        layer, norm, _ = self
        if isinstance(layer, nn.Conv3d | nn.ConvTranspose3d) and isinstance(norm, nn.BatchNorm3d):
            self[0] = fuse_conv_bn_eval(layer, norm, transpose=layer.transposed)
            self[1] = nn.Identity()

    def quantize(self) -> None:
        layer, norm, _ = self
        is_folded = isinstance(norm, nn.Identity)
        if is_folded and isinstance(layer, nn.Conv3d) and layer.weight[0].numel() >= _LEAST_INT8_INPUTS:
            self[0] = Int8Convolution(layer)

    def on_demand(self, lattice: Lattice, source: Features) -> Features:
        layer, norm, activation = self
        sums = (transposed if layer.transposed else convolved)(lattice, source, layer.weight, layer.bias)  # type: ignore[arg-type]
        return lambda points: as_rows(activation(norm(as_volume(sums(points)))))


def _on_demand(units: Any, lattice: Lattice, features: Features) -> Features:
    for index, unit in enumerate(units):
        features = unit.on_demand(lattice, remembered(lattice, features) if index else features)
    return features


class VNet(Network):
    """`encoder` and `decoder` count each level's convolutions, from the top. The last has no decoder.

    With `local_contrast`, the network also sees each voxel against its surroundings.
    """

    def __init__(
        self,
        channels: int,
        classes: int,
        levels: Sequence[LevelSpec],
        norm: str,
        encoder: Sequence[int],
        decoder: Sequence[int],
        local_contrast: bool = False,
    ) -> None:
        super().__init__()

        def units(level: LevelSpec, count: int) -> list[_Unit]:
            return [
                _Unit(convolution(level["width"], level["width"], level["kernel"]), norm)
                for _ in range(count)
            ]

        top, self.block = levels[0], levels[0]["stride"]
        self.classes, views = classes, VIEWS if local_contrast else 1
        self.cell = (levels[1]["stride"] if levels[1:] else (1, 1, 1)) if local_contrast else None
        first = _Unit(convolution(views * channels * prod(self.block), top["width"], top["kernel"]), norm)
        self.encoder = nn.ModuleList([nn.Sequential(first, *units(top, encoder[0] - 1))])
        self.ups, self.decoder = nn.ModuleList(), nn.ModuleList()
        for (above, level), down_count, up_count in zip(pairwise(levels), encoder[1:], decoder, strict=True):
            down = _Unit(downward(above["width"], level["width"], level["stride"]), norm)
            self.encoder.append(nn.Sequential(down, *units(level, down_count)))
            self.ups.append(_Unit(upward(level["width"], above["width"], level["stride"]), norm))
            self.decoder.append(nn.Sequential(*units(above, up_count)))
        self.head = Head(top["width"], channels, classes, self.block, views)

        self.multiple = total_stride(levels)
        top_values = 3.5 * top["width"] / prod(self.block) + 3 * (views - 1) * channels
        self.values_per_voxel = top_values + 2 * classes
        self._top_reach = None  # along z, in its own planes, where the top level can run in slabs
        if norm == "batch":
            steps = np.cumprod([level["stride"] for level in levels], axis=0)
            radii = np.array([level["kernel"] for level in levels]) // 2
            reaches = np.add(encoder, [*decoder, 0])[:, None] * steps * radii
            # Counted from a tile edge on the coarsest grid, where strided layers lose nothing.
            statistics_reach = REACH_IN_CELLS * steps[:2][-1] * local_contrast
            self.reach = tuple((reaches.sum(axis=0) + statistics_reach).tolist())
            if len(levels) > 1:
                self._encoder_reach = encoder[0] * int(radii[0, 0])
                self._top_reach = self._encoder_reach + decoder[0] * int(radii[0, 0])
                self._second_stride = levels[1]["stride"][0]
                lower_values = 3.5 * levels[1]["width"] / steps[1].prod()
                self.values_per_voxel = max(top_values / _SLABS, lower_values) + 2 * channels + classes

    def forward(self, scans: Tensor) -> Tensor:
        packed, statistics = self._packed(scans)
        if self._top_reach is None or not is_predicting(self):
            return self._at_once(self._views(packed, statistics))
        stride, count = self._second_stride, self._slab_planes(packed)
        if count >= packed.shape[2]:  # one slab would save nothing
            return self._at_once(self._views(packed, statistics))
        # The top level's maps take most of the memory and have a short reach. So they are made a few planes
        # at a time, and made twice. Tiles can then be large, with little halo.
        below = self._through(1, self._second_level_input(packed, statistics))
        halo = round_up(self._top_reach, stride)

        def slab_from(start: int) -> Tensor:
            read = slice(max(start - halo, 0), start + count + halo)
            views = self._views(packed, statistics, read)
            features = self._merged(
                0, self.encoder[0](views), below[:, :, read.start // stride : read.stop // stride]
            )
            kept = slice(start - read.start, start - read.start + count)
            return by_planes(self.head, features[:, :, kept], views[:, :, kept])

        return joined(map(slab_from, range(0, packed.shape[2], count)), packed.shape[2] / count)

    def on_demand(self, scan: Tensor) -> SparseLogits | None:
        """The encoder sees so far that it runs everywhere. The decoder, half of the work, need not."""
        if self._top_reach is None:
            return None
        packed, statistics = self._packed(scan)
        lattice = Lattice(packed.shape[2:])

        def views_at(points: np.ndarray) -> Tensor:
            rows = [
                one if one is None else as_volume(lattice.picked(one, points)) for one in (packed, statistics)
            ]
            return as_rows(self._views(*rows))  # type: ignore[arg-type]

        skips = [self._encoded(1, self._second_level_input(packed, statistics))]
        for level in range(2, len(self.encoder)):
            skips.append(self._encoded(level, self._entering(level, skips[-1])))
        views = remembered(lattice, views_at)
        lattices = [lattice, *(Lattice(skip.shape[2:]) for skip in skips)]
        encoded = [_on_demand(self.encoder[0], lattice, views)]
        encoded += [partial(one.picked, skip) for one, skip in zip(lattices[1:], skips, strict=True)]
        features = encoded[-1]
        for level in reversed(range(len(self.decoder))):
            here, below = lattices[level : level + 2]
            up = _on_demand([self.ups[level]], here, remembered(below, features))
            features = _on_demand(self.decoder[level], here, remembered(here, added(up, encoded[level])))

        def logits_at(points: np.ndarray) -> Tensor:
            logits = self.head(as_volume(features(points)), as_volume(views(points)))
            return logits[0].unflatten(1, (len(points), -1)).transpose(0, 1)

        return SparseLogits(lattice, self.block, self.classes, logits_at)

    def _packed(self, scans: Tensor) -> tuple[Tensor, Tensor | None]:
        packed = self._per_voxel(partial(pack, block=self.block), scans, multiple=self.block[0])
        if self.cell is None:
            return packed, None
        cell = [blocks * voxels for blocks, voxels in zip(self.cell, self.block, strict=True)]
        cells = self._per_voxel(partial(means_and_peaks, cell=cell), scans, multiple=cell[0])
        return packed, local_statistics(cells, self.cell)

    def _views(self, packed: Tensor, statistics: Tensor | None, planes: slice = slice(None)) -> Tensor:
        if statistics is None:
            return packed[:, :, planes]
        return self._per_voxel(contrast_views, packed[:, :, planes], statistics[:, :, planes])

    def _slab_planes(self, packed: Tensor) -> int:
        planes = packed.shape[2]
        count = max(planes // _SLABS, _SLAB_VOXELS * planes // packed.numel(), 4 * (self._top_reach or 1))
        return round_up(count, self._second_stride)

    def _second_level_input(self, packed: Tensor, statistics: Tensor | None) -> Tensor:
        count, halo = self._slab_planes(packed), self._encoder_reach

        def slab_from(start: int) -> Tensor:
            read = slice(max(start - halo, 0), start + count + halo)
            features = self.encoder[0](self._views(packed, statistics, read))
            return self._entering(1, features[:, :, start - read.start :][:, :, :count])

        starts = range(0, packed.shape[2], count)
        return joined(map(slab_from, starts), max(packed.shape[2] / count, 1))

    def _per_voxel(self, job: Callable[..., Tensor], *volumes: Tensor, multiple: int = 1) -> Tensor:
        return by_planes(job, *volumes, multiple=multiple) if is_predicting(self) else job(*volumes)

    def _at_once(self, packed: Tensor) -> Tensor:
        return self._per_voxel(self.head, self._through(0, self._entering(0, packed)), packed)

    def _entering(self, level: int, features: Tensor) -> Tensor:
        """Through a level's first layer, which comes down from the level above."""
        return next(self.encoder[level].children())(features)

    def _encoded(self, level: int, features: Tensor) -> Tensor:
        """Through the rest of a level's encoder."""
        for unit in islice(self.encoder[level].children(), 1, None):
            features = unit(features)
        return features

    def _through(self, level: int, features: Tensor) -> Tensor:
        """Through the rest of a level, and so through all levels below it."""
        features = self._encoded(level, features)
        if level == len(self.decoder):
            return features
        return self._merged(level, features, self._through(level + 1, self._entering(level + 1, features)))

    def _merged(self, level: int, skip: Tensor, below: Tensor) -> Tensor:
        features = self.ups[level](below)
        return self.decoder[level](features + skip if features.requires_grad else features.add_(skip))

    def fold(self) -> None:
        for unit in self._units():
            unit.fold()

    def quantize(self) -> None:
        for unit in self._units():
            unit.quantize()

    def _units(self) -> list[_Unit]:
        return [module for module in self.modules() if isinstance(module, _Unit)]
