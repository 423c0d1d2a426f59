"""The one sliding-window predictor."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product
from math import prod
from typing import Self

import numpy as np
import torch
from torch import Tensor

from vesselseg.geometry.grid import Box, round_up
from vesselseg.geometry.resampling import shrink, slabs_of
from vesselseg.inference.context import open_box, with_thick_vessels, with_veto
from vesselseg.inference.device import autocast
from vesselseg.inference.screening import NO_VESSEL, Seeds, screened
from vesselseg.inference.tiling import Window, gaussian_windows, halo_windows
from vesselseg.networks.base import Network
from vesselseg.networks.screen import Screen

_CPU_TILE_BYTES = 550 * 2**20
# A large scan gets larger tiles, or halos would take most of the work. Past a middle size, they grow slowly.
_CPU_TILE_VALUES_PER_VOXEL, _CPU_MIDDLE_TILE_BYTES, _CPU_TILE_BYTES_PER_VOXEL = 4, 1280 * 2**20, 5
_BOX_MARGIN = 16  # voxels
_CPU_BATCH_VOXELS = 2**19


@dataclass(frozen=True)
class Predictor:
    """Averages the logits of `networks`, and of their mirror images, over a volume of any size.

    Networks with a finite reach run on tiles with a halo, and the others on blended patches.
    """

    networks: Sequence[Network]
    classes: int
    patch_size: Sequence[int]
    device: torch.device
    dtype: torch.dtype
    mirror_axes: Sequence[int] = ()
    padding: str = "replicate"  # or "constant": zeros
    memory_share: float = 1.0
    coarse: Predictor | None = None  # the first stage of a cascade
    coarse_factor: Sequence[int] = (1, 1, 1)
    small_copy: Sequence[int] | None = None  # the networks also see a copy that is smaller by this factor
    screens: Sequence[Screen] = ()  # say where the networks need to look
    quantized: bool = False  # whether the networks compute in 8 bits in part

    def with_smaller_tiles(self) -> Self:
        return replace(self, memory_share=self.memory_share / 4)

    def logits(self, volume: np.ndarray) -> Iterator[np.ndarray]:
        """From a normalised (channels, Z, Y, X), consecutive float32 slabs (classes, n, Y, X)."""
        whole = tuple(slice(0, size) for size in volume.shape[1:])
        if self.coarse is not None:
            overview = replace(self.coarse, memory_share=self.memory_share)._on_copy(
                volume, self.coarse_factor
            )
            return with_veto(
                self._within(volume, open_box(overview, self.coarse_factor)), overview, self.coarse_factor
            )
        if self.small_copy is not None:
            overview = replace(self, small_copy=None)._on_copy(volume, self.small_copy)
            return with_thick_vessels(self._within(volume, whole), overview, self.small_copy)
        return self._within(volume, whole)

    def _on_copy(self, volume: np.ndarray, factor: Sequence[int]) -> np.ndarray:
        return np.concatenate(list(self.logits(shrink(volume, factor))), axis=1)

    def _within(self, volume: np.ndarray, box: Box) -> Iterator[np.ndarray]:
        """Logits for the whole volume, computed only in and around `box`, and where the screens allow."""
        shape, box = volume.shape[1:], self._widened(box, volume.shape[1:])
        seeds = None
        if self.screens and not self.mirror_axes:
            seeds = Seeds.found(self.screens, volume, box)
            box = box if seeds is None else self._widened(seeds.box(), shape)
        z, y, x = box
        empty = np.broadcast_to(np.float32(NO_VESSEL), (self.classes, *shape))
        margins = [(0, 0), (0, 0), (y.start, shape[1] - y.stop), (x.start, shape[2] - x.stop)]
        yield from map(np.array, slabs_of(empty[:, : z.start]))
        for slab in self._tiled(volume[:, z, y, x], seeds and seeds.seen_from(box)):
            yield np.pad(slab, margins, constant_values=NO_VESSEL) if np.any(margins) else slab
        yield from map(np.array, slabs_of(empty[:, z.stop :]))

    def _widened(self, box: Box, shape: Sequence[int]) -> Box:
        return tuple(
            slice(
                max(along.start - _BOX_MARGIN, 0) // step * step,
                min(round_up(along.stop + _BOX_MARGIN, step), size),
            )
            for along, step, size in zip(box, self.networks[0].multiple, shape, strict=True)
        )

    def _tiled(self, volume: np.ndarray, seeds: Seeds | None) -> Iterator[np.ndarray]:
        shape = volume.shape[1:]
        along_z, *in_plane = self._windows(shape)
        carried = None  # the planes that the last row of tiles shares with this one
        ends = [window.kept.start for window in along_z[1:]] + [shape[0]]
        for row, end in zip(along_z, ends, strict=True):
            sums = self._row(volume, seeds, row, in_plane, carried)
            finished = end - row.kept.start
            carried = sums[:, finished:].clone()
            for slab in slabs_of(sums[:, :finished]):
                yield slab.float().cpu().numpy()
            del sums, slab

    def _budget(self, shape: Sequence[int]) -> float:
        """Bytes for one pass of a network."""
        if self.device.type == "cuda":
            return self.memory_share * min(
                torch.cuda.get_device_properties(self.device).total_memory / 4, 2**33
            )
        middle = min(_CPU_TILE_VALUES_PER_VOXEL * self.dtype.itemsize * prod(shape), _CPU_MIDDLE_TILE_BYTES)
        return self.memory_share * max(_CPU_TILE_BYTES, middle, _CPU_TILE_BYTES_PER_VOXEL * prod(shape))

    def _tile_voxels(self, shape: Sequence[int]) -> int:
        values = max(network.values_per_voxel for network in self.networks)
        return int(self._budget(shape) / (values * self.dtype.itemsize))

    def _windows(self, shape: Sequence[int]) -> list[list[Window]]:
        network = self.networks[0]
        if network.reach is None:
            return gaussian_windows(shape, self.patch_size)
        planes = int(2 * self._budget(shape) / (2 * self.classes * shape[1] * shape[2]))
        return halo_windows(
            shape, network.reach, network.multiple, voxels=self._tile_voxels(shape), planes=planes
        )

    @torch.inference_mode()
    def _row(
        self,
        volume: np.ndarray,
        seeds: Seeds | None,
        row: Window,
        in_plane: list[list[Window]],
        carried: Tensor | None,
    ) -> Tensor:
        """The weighted sum of all tiles that share one window along z."""
        blended = self.networks[0].reach is None
        tiles = list(product([row], *in_plane))

        def logits_of(batch: Sequence[Sequence[Window]]) -> Tensor:
            reads = tuple(window.read for window in batch[0])
            return self._average(self._read(volume, batch), seeds and seeds.seen_from(reads))

        if len(tiles) == 1 and not blended:
            return logits_of(tiles)[0][(slice(None), *(window.inner for window in tiles[0]))]
        sums = torch.zeros(
            (self.classes, row.kept.stop - row.kept.start, *volume.shape[2:]),
            dtype=torch.float32 if blended else torch.float16,
            device=self.device if self.memory_share == 1 else "cpu",
        )
        if carried is not None:
            sums[:, : carried.shape[1]] = carried
        batch_voxels = _CPU_BATCH_VOXELS if self.device.type == "cpu" else self._tile_voxels(volume.shape[1:])
        batch_size = max(batch_voxels // prod(self.patch_size), 1) if blended else 1
        for start in range(0, len(tiles), batch_size):
            batch = tiles[start : start + batch_size]
            outputs = logits_of(batch)
            for tile, logits in zip(batch, outputs, strict=True):
                kept = logits[(slice(None), *(window.inner for window in tile))]
                for axis, window in enumerate(tile):
                    if window.weights is not None:
                        weights = torch.from_numpy(window.weights).to(self.device, non_blocking=True)
                        kept = kept * weights.view(-1, *[1] * (2 - axis))
                target = sums[:, :, tile[1].kept, tile[2].kept]
                (target.add_ if blended else target.copy_)(kept.to(sums.device))
            del outputs, logits, kept
        return sums

    def _read(self, volume: np.ndarray, tiles: Sequence[Sequence[Window]]) -> Tensor:
        """A batch of tiles, padded where they leave the volume. It is written once, with no temporary."""
        shape = [window.read.stop - window.read.start for window in tiles[0]]
        dtype = torch.float32 if self.networks[0].precise_input else self.dtype
        batch = torch.empty((len(tiles), len(volume), *shape), dtype=dtype, device=self.device)
        for values, tile in zip(batch, tiles, strict=True):
            inside = volume[:, *(slice(max(window.read.start, 0), window.read.stop) for window in tile)]
            starts = [max(-window.read.start, 0) for window in tile]
            spans = [slice(start, start + size) for start, size in zip(starts, inside.shape[1:], strict=True)]
            values[:, *spans] = torch.from_numpy(inside)
            for axis, span in enumerate(spans, 1):
                planes, repeats = values.movedim(axis, 0), self.padding == "replicate"
                planes[: span.start] = planes[span.start] if repeats else 0
                planes[span.stop :] = planes[span.stop - 1] if repeats else 0
        return batch

    def _average(self, tiles: Tensor, seeds: Seeds | None) -> Tensor:
        axes = [axis + 2 for axis in self.mirror_axes]
        flips = [flip for count in range(len(axes) + 1) for flip in combinations(axes, count)]
        passes = list(product(self.networks, flips))
        with autocast(self.device, self.dtype):
            outputs = (
                network(tiles.flip(flip)).flip(flip) if flip else screened(network, tiles, seeds)
                for network, flip in passes
            )
            if len(passes) == 1:
                return next(outputs)
            total = next(outputs).float()
            for output in outputs:
                total += output
        return total.div_(len(passes))
