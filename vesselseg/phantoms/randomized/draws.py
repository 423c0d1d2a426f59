"""Random numbers and fields."""

from collections.abc import Sequence
from functools import cache
from itertools import permutations

import numpy as np

from vesselseg.geometry.resampling import filter_axis, linear_weights

_NOISE_VALUES = 2**23


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


@cache
def _noise() -> np.ndarray:
    return np.random.default_rng(0).standard_normal(_NOISE_VALUES, np.float32)


def white_noise(rng: np.random.Generator, shape: Sequence[int]) -> np.ndarray:
    """A stretch of one long series, which is far quicker than drawing each value. Do not write to it."""
    size = int(np.prod(shape))
    start = rng.integers(_NOISE_VALUES - size)
    return _noise()[start : start + size].reshape(shape)


def _separably(volume: np.ndarray, matrices: Sequence[np.ndarray]) -> np.ndarray:
    for axis in (2, 1, 0):
        volume = filter_axis(volume, matrices[axis], axis)
    return volume


def _gaussian(size: int, sigma: float) -> np.ndarray:
    distances = np.arange(size)[:, None] - np.arange(size)
    weights = np.exp(-0.5 * np.square(distances / max(sigma, 0.01)).clip(max=40))
    weights[weights < 1e-4] = 0
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def blurred(volume: np.ndarray, sigmas: Sequence[float] | np.ndarray) -> np.ndarray:
    return _separably(volume, list(map(_gaussian, volume.shape, sigmas, strict=True)))


@cache
def _enlarging(knots: int, size: int) -> np.ndarray:
    weights = _gaussian(size, 0.35 * size / knots) @ linear_weights(knots, size)
    return weights / np.linalg.norm(weights, axis=1, keepdims=True)


def smooth_field(rng: np.random.Generator, shape: Sequence[int], grain: float | np.ndarray) -> np.ndarray:
    """A field of unit spread without creases, whose features are about `grain` voxels wide."""
    knots = np.clip(np.divide(shape, grain) + 1.5, 1, shape).astype(int).tolist()
    return _separably(white_noise(rng, knots), list(map(_enlarging, knots, shape, strict=True)))


def random_view(
    rng: np.random.Generator, volume: np.ndarray, shape: Sequence[int], *, any_axes: bool
) -> np.ndarray:
    """A mirrored and turned crop of the last three axes. z stays z unless `any_axes` is set."""
    orders = list(permutations(range(-3, 0)))[: 6 if any_axes else 2]
    volume = np.moveaxis(volume, orders[rng.integers(len(orders))], (-3, -2, -1))
    starts = rng.integers(np.subtract(volume.shape[-3:], shape) + 1)
    z, y, x = map(slice, starts, starts + shape, strict=True)
    crop = volume[..., z, y, x]
    return np.ascontiguousarray(np.flip(crop, tuple(np.flatnonzero(rng.random(3) < 0.5) - 3)))
