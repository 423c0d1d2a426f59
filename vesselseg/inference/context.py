"""What a small copy of the scan adds: a coarse network's veto, or vessels too thick for the full size."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vesselseg.geometry.grid import Box, box_around
from vesselseg.geometry.resampling import filter_axis, linear_weights
from vesselseg.networks.base import log_normalizer

# Chosen on the liver CT and on CT phantoms. The coarse network only vetoes: where it gives a class over
# a tenth, the fine network decides alone.
_DOUBT, _STRENGTH = 2.3, 3.0
CLOSED = -30.0  # the strongest veto
SMALL_COPY_MARGIN = (
    2.0  # by which a logit of a small copy must pass the full size's. Chosen on two-photon stacks.
)


def veto(coarse_logits: Tensor) -> Tensor:
    """What to add to the fine logits, on the coarse grid (N, classes, z, y, x). It is at most 0."""
    return (_STRENGTH * (coarse_logits - log_normalizer(coarse_logits) + _DOUBT)).clamp(CLOSED, 0.0)


def enlarged(coarse: Tensor, factor: Sequence[int]) -> Tensor:
    return F.interpolate(coarse, scale_factor=tuple(map(float, factor)), mode="trilinear")


def open_box(coarse_logits: np.ndarray, factor: Sequence[int]) -> Box:
    """Around all voxels of the scan whose logits the veto leaves any chance."""
    is_open = veto(torch.from_numpy(coarse_logits)[None])[0].amax(0).numpy() > CLOSED / 2
    box = box_around(is_open, margin=1) if is_open.any() else (slice(0, 1),) * 3
    return tuple(
        slice(along.start * step, along.stop * step) for along, step in zip(box, factor, strict=True)
    )


def with_veto(
    slabs: Iterable[np.ndarray], coarse_logits: np.ndarray, factor: Sequence[int]
) -> Iterator[np.ndarray]:
    """The veto added slab by slab to logits (classes, n, Y, X)."""
    return _combined(np.add, slabs, veto(torch.from_numpy(coarse_logits)[None])[0].numpy(), factor)


def with_thick_vessels(
    slabs: Iterable[np.ndarray], small_logits: np.ndarray, factor: Sequence[int]
) -> Iterator[np.ndarray]:
    """Also what the same network is sure of on a small copy, where thick vessels fit into its view."""
    return _combined(np.maximum, slabs, small_logits - SMALL_COPY_MARGIN, factor)


def _combined(
    combine: np.ufunc, slabs: Iterable[np.ndarray], coarse: np.ndarray, factor: Sequence[int]
) -> Iterator[np.ndarray]:
    """Each slab with its part of `enlarged(coarse)`."""
    along_z, along_y, along_x = (
        linear_weights(size, size * step) for size, step in zip(coarse.shape[1:], factor, strict=True)
    )
    start = 0
    for slab in slabs:
        _, planes, height, width = slab.shape
        part = filter_axis(coarse, along_z[start : start + planes], 1)
        yield combine(slab, filter_axis(filter_axis(part, along_y[:height], 2), along_x[:width], 3))
        start += planes
