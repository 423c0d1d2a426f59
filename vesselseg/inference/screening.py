"""Skipping air and plain tissue: a model's screen picks seeds, and its network follows vessels from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from vesselseg.geometry.grid import Box, box_around
from vesselseg.networks.base import Network
from vesselseg.networks.on_demand import SparseLogits
from vesselseg.networks.screen import CELL, Screen, cell_features

NO_VESSEL = -12.0  # the logit of a voxel that was skipped
_FOLLOWED = -4.0  # the least logit that post-processing can use, in a bridge
_MOST_SHARE = 0.2  # of a scan. For more, running the network everywhere is faster.


@dataclass(frozen=True)
class Seeds:
    """The cells that pass a screen. The first cell begins at the voxel `origin`."""

    cells: np.ndarray
    origin: np.ndarray

    @classmethod
    @torch.inference_mode()
    def found(cls, screens: Sequence[Screen], volume: np.ndarray, box: Box) -> Self | None:
        """Within `box` of a volume (channels, Z, Y, X). None, if none or too many pass to skip anything."""
        features = cell_features(torch.from_numpy(volume[:, *box])[None])
        cells = np.any([(screen(features)[0, 0] > 0).numpy() for screen in screens], axis=0)
        return (
            cls(cells, np.array([along.start for along in box])) if 0 < cells.mean() < _MOST_SHARE else None
        )

    def box(self) -> Box:
        spans = zip(box_around(self.cells), self.origin.tolist(), strict=True)
        return tuple(slice(start + CELL * cells.start, start + CELL * cells.stop) for cells, start in spans)

    def seen_from(self, box: Box) -> Self:
        return replace(self, origin=self.origin - [along.start for along in box])

    def on(self, sparse: SparseLogits) -> np.ndarray:
        """Which points of the lattice begin in a cell that passed."""
        mask = np.pad(self.cells, 1)
        for axis, (size, step, start) in enumerate(
            zip(sparse.lattice.shape, sparse.block, self.origin, strict=True)
        ):
            mask = mask.take((np.arange(size) * step - start) // CELL + 1, axis, mode="clip")
        return mask


def screened(network: Network, tiles: Tensor, seeds: Seeds | None) -> Tensor:
    """`network(tiles)`, but `NO_VESSEL` where that is far from all seeds and all vessels that touch one."""
    if seeds and (sparse := network.on_demand(tiles)):
        logits = sparse.grown_from(
            seeds.on(sparse), least=_FOLLOWED, fill=NO_VESSEL, most_share=1.5 * _MOST_SHARE
        )
        if logits is not None:
            return logits[None, :, *map(slice, tiles.shape[2:])]
    return network(tiles)
