"""Gaussian smoothing as banded matrix products, which can sample a coarser grid at no extra cost."""

from collections.abc import Sequence

import numpy as np

from vesselseg.geometry.resampling import fill_from_slabs, filter_axis, source_positions

_SLAB_PLANES = 12


def gaussian_weights(size: int, sigma: float, new_size: int, *, pad: int = 0) -> np.ndarray:
    """The (new_size + 2 * pad, size) matrix that smooths an axis by `sigma` voxels, repeating its ends."""
    positions = np.pad(source_positions(size, new_size), pad, mode="edge")[:, None]
    reach = int(3.5 * sigma + 1)
    taps = np.rint(positions).astype(int) + np.arange(-reach, reach + 1)
    heights = np.exp(-0.5 * np.minimum(((taps - positions) / max(sigma, 0.1)) ** 2, 50))
    weights = np.zeros((len(positions), size), np.float32)
    np.add.at(
        weights,
        (np.arange(len(taps))[:, None], taps.clip(0, size - 1)),
        heights / heights.sum(axis=1, keepdims=True),
    )
    return weights


def filter_planes(volume: np.ndarray, weights: Sequence[np.ndarray], planes: slice) -> np.ndarray:
    """Some planes along the first axis of `volume` filtered by a matrix per axis. Gives float32."""
    along_z = weights[0][planes]
    used = np.flatnonzero(along_z.any(axis=0))
    source = slice(used[0], used[-1] + 1)
    slab = filter_axis(volume[source], along_z[:, source], 0)
    return filter_axis(filter_axis(slab, weights[1], 1), weights[2], 2)


def slab_ranges(planes: int) -> list[slice]:
    """Consecutive runs of planes, few enough each for the work on them to stay in the cache."""
    return [slice(start, start + _SLAB_PLANES) for start in range(0, planes, _SLAB_PLANES)]


def smooth(volume: np.ndarray, sigmas: Sequence[float], shape: Sequence[int] | None = None) -> np.ndarray:
    """`volume` smoothed by `sigmas` voxels along each axis, and sampled at `shape`. Gives float32."""
    shape = volume.shape if shape is None else shape
    weights = [gaussian_weights(*axis) for axis in zip(volume.shape, sigmas, shape, strict=True)]
    slabs = (filter_planes(volume, weights, planes) for planes in slab_ranges(shape[0]))
    return fill_from_slabs(np.empty(shape, np.float32), slabs)
