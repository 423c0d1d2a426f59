"""Multi-scale vesselness (Frangi et al. 1998) of bright tubes, in physical units."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from vesselseg.batch import one_blas_thread, usable_cores
from vesselseg.classical.gaussian import Block, blocks_of, filter_block, gaussian_weights, smooth
from vesselseg.classical.hessian import eigenvalues, tube_like_hessians
from vesselseg.geometry.resampling import linear_weights

FULL = 2**16 - 1  # stands for 1 in uint16 vesselness, which would take most of a draft's memory as float32

_SAMPLES_PER_SIGMA = 2  # a wide scale is computed on a grid only this fine
_LEAST_SHRINKING = 1.4  # of an axis, for a new grid to be worth making
# Along thick slices a scale widens to this many voxels, or a tube within a slice would pass for a plate.
_NARROWEST = 0.7
_STENCIL_VARIANCE = 0.2  # the smoothing that finite differences add, in voxels²
_LEAST_BLUR = 0.5  # voxels; less would alias


def frangi(
    volume: np.ndarray,
    spacing: Sequence[float],
    scales: Sequence[float],
    *,
    gamma: float,
    alpha: float = 0.5,
    beta: float = 0.5,
    workers: int | None = None,
) -> np.ndarray:
    """The largest vesselness over `scales`, as float32 from 0 to 1. Fastest on a C-ordered volume.

    Parameters
    ----------
    volume : array (Z, Y, X), with bright vessels
    spacing : three lengths
    scales : sequence of float, in the unit of `spacing`
        Gaussian widths. A tube of radius r answers most at r / √2.
    gamma : float, in the volume's intensities
        Hessians are multiplied by the scale squared, so a tube of contrast c has a Hessian norm of about
        c / 2. The customary choice is half of that.
    alpha, beta : float
        How strictly plates and blobs are rejected.
    workers : int, optional
        Threads. By default, one per core.
    """
    return _Filter(gamma, alpha, beta).apply(volume, spacing, scales, workers) / np.float32(FULL)


def find_ridges(
    volume: np.ndarray,
    spacing: Sequence[float],
    scales: Sequence[float],
    *,
    gamma: float,
    floor: float,
    workers: int | None = None,
) -> np.ndarray:
    """As `frangi`, but uint16 up to `FULL`, and 0 where not even a perfect tube would reach `floor`."""
    return _Filter(gamma, floor=floor).apply(volume, spacing, scales, workers)


class _Scale(NamedTuple):
    smoothing: list[np.ndarray]  # a matrix per axis, which adds a voxel at either end
    sigmas: np.ndarray  # in voxels of its level


@dataclass(frozen=True)
class _Level:
    """The volume on one grid, and the scales that are computed there."""

    volume: np.ndarray
    scales: list[_Scale] = field(default_factory=list)


def _pyramid(volume: np.ndarray, spacing: Sequence[float], scales: Sequence[float]) -> list[_Level]:
    """From the volume's own grid to the coarsest. Each level is made from the one before."""
    levels, steps, variance = [_Level(volume)], np.ones(3), np.zeros(3)
    for scale in sorted(scales):
        sigmas = np.maximum(scale / np.array(spacing), _NARROWEST)
        enough = np.ceil(volume.shape / sigmas * _SAMPLES_PER_SIGMA).astype(int)
        shrinks = _LEAST_SHRINKING * enough <= levels[-1].volume.shape
        shape = np.where(shrinks, enough, levels[-1].volume.shape)
        if shrinks.any():
            blurs = _LEAST_BLUR * shrinks * volume.shape / shape
            levels.append(_Level(smooth(levels[-1].volume, blurs / steps, shape.tolist())))
            steps, variance = volume.shape / shape, variance + blurs**2
        blurs = np.sqrt(np.maximum((sigmas**2 - variance) / steps**2 - _STENCIL_VARIANCE, _LEAST_BLUR**2))
        smoothing = [gaussian_weights(*axis, pad=1) for axis in zip(shape, blurs, shape, strict=True)]
        levels[-1].scales.append(_Scale(smoothing, sigmas / steps))
    return levels


@dataclass(frozen=True)
class _Filter:
    gamma: float
    alpha: float = 0.5
    beta: float = 0.5
    floor: float = 1  # as in `find_ridges`

    def apply(
        self, volume: np.ndarray, spacing: Sequence[float], scales: Sequence[float], workers: int | None
    ) -> np.ndarray:
        """Each level starts from the enlarged answer of the coarser ones."""
        with one_blas_thread(), ThreadPoolExecutor(workers or usable_cores()) as pool:
            levels = _pyramid(volume, spacing, scales)
            best = self._answer(levels.pop(), None, pool)
            while levels:
                best = self._answer(levels.pop(), best, pool)
        return best

    def _answer(self, level: _Level, coarser: np.ndarray | None, pool: ThreadPoolExecutor) -> np.ndarray:
        shape = level.volume.shape
        best = np.zeros(shape, np.uint16)
        sizes = () if coarser is None else zip(coarser.shape, shape, strict=True)
        enlarging = [linear_weights(*axis) for axis in sizes]

        def fill(block: Block) -> None:
            part = best[block[0], block[1]]
            if coarser is not None:
                part[:] = filter_block(coarser, enlarging, block)
            for scale in level.scales:
                np.maximum(part, self._measure(level.volume, scale, block), out=part)

        list(pool.map(fill, blocks_of(shape)))
        return best

    def _measure(self, volume: np.ndarray, scale: _Scale, block: Block) -> np.ndarray:
        """The vesselness of one block at one scale."""
        planes, rows = (slice(part.start, part.stop + 2) for part in block)
        padded = filter_block(volume, scale.smoothing, (planes, rows))
        result = np.zeros(padded.size, np.uint16)
        factors = (scale.sigmas / self.gamma**0.5).tolist()
        least_trace = 2 * (self.floor / FULL) ** 0.5  # a tube of trace t has a strength under t² / 4
        for where, hessian in tube_like_hessians(padded, factors, least_trace=least_trace):
            result[where] = self._formula(*eigenvalues(*hessian))
        return result.reshape(padded.shape)[1:-1, 1:-1, 1:-1]

    def _formula(self, lowest: np.ndarray, middle: np.ndarray, along: np.ndarray) -> np.ndarray:
        """Frangi's, for rising eigenvalues in units of gamma."""
        bright_tube = middle + along <= 0
        strength = FULL - FULL * np.exp(
            -0.5 * np.minimum(lowest * lowest + middle * middle + along * along, 50)
        )
        middle = np.minimum(middle, -1e-6)
        not_plate = 1 - np.exp(np.square(middle / lowest) * (-0.5 / self.alpha**2))
        not_blob = np.exp(np.minimum(along * along / (middle * lowest), 1) * (-0.5 / self.beta**2))
        return not_plate * not_blob * strength * bright_tube
