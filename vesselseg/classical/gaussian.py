"""Gaussian smoothing as banded matrix products, which can sample a coarser grid at no extra cost."""

from collections.abc import Iterable, Sequence
from itertools import product

import numpy as np

from vesselseg.geometry.resampling import filter_axis, source_positions

Block = tuple[slice, slice]  # planes and rows; a block holds whole rows

_BLOCK_PLANES = 30  # with a margin of one, a block's planes are one band of `filter_axis`
_BLOCK_VOXELS = 2**19


def gaussian_weights(size: int, sigma: float, new_size: int, *, pad: int = 0) -> np.ndarray:
    """The (new_size + 2 * pad, size) matrix that smooths an axis by `sigma` voxels, repeating its ends."""
    # The padding lies beyond the ends: a copy of them would put a crease wherever the image slopes.
    first = source_positions(size, new_size)[0]
    positions = first + np.arange(-pad, new_size + pad)[:, None] * size / new_size
    reach = int(3.5 * sigma + 1)
    taps = np.rint(positions).astype(int) + np.arange(-reach, reach + 1)
    heights = np.exp(-0.5 * np.minimum(((taps - positions) / max(sigma, 0.1)) ** 2, 50))
    heights /= heights.sum(axis=1, keepdims=True)
    places = np.arange(len(taps))[:, None] * size + taps.clip(0, size - 1)
    weights = np.bincount(places.ravel(), heights.ravel(), len(taps) * size)
    return weights.astype(np.float32).reshape(-1, size)


def blocks_of(shape: Sequence[int], *, shrinking: float = 1) -> list[Block]:
    """Blocks that cover `shape` and stay in the cache, even if each voxel is made of `shrinking` others."""
    planes = max(round(_BLOCK_PLANES / np.cbrt(shrinking)), 1)
    rows = max(int(_BLOCK_VOXELS / (shrinking * min(planes, shape[0]) * shape[2])), planes)
    starts = product(range(0, shape[0], planes), range(0, shape[1], rows))
    return [(slice(plane, plane + planes), slice(row, row + rows)) for plane, row in starts]


def filter_block(volume: np.ndarray, weights: Sequence[np.ndarray], block: Block) -> np.ndarray:
    """A block of the result of filtering `volume` (..., Z, Y, X) by a matrix per axis. Gives float32."""
    bands, source = [], []
    for matrix, part in zip(weights[:2], block, strict=True):
        used = np.flatnonzero(matrix[part].any(axis=0))
        source.append(slice(used[0], used[-1] + 1))
        bands.append(matrix[part, source[-1]])
    bands.append(weights[2])
    result = volume[..., source[0], source[1], :]
    enlarges = np.prod([len(band) / band.shape[1] for band in bands]) > 1
    for axis in (-1, -2, -3) if enlarges else (-3, -2, -1):  # the last axis is the slowest to filter
        result = filter_axis(result, bands[axis], axis)
    return result


def smooth(volume: np.ndarray, sigmas: Iterable[float], shape: Sequence[int] | None = None) -> np.ndarray:
    """`volume` smoothed by `sigmas` voxels along each axis, and sampled at `shape`. Gives float32."""
    result = np.empty(volume.shape if shape is None else shape, np.float32)
    weights = [gaussian_weights(*axis) for axis in zip(volume.shape, sigmas, result.shape, strict=True)]
    for block in blocks_of(result.shape, shrinking=volume.size / result.size):
        result[block] = filter_block(volume, weights, block)
    return result
