"""Multi-scale vesselness (Frangi et al. 1998) of bright tubes, in physical units."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from vesselseg.batch import usable_cores
from vesselseg.classical.gaussian import filter_planes, gaussian_weights, slab_ranges
from vesselseg.geometry.resampling import linear_weights

_SAMPLES_PER_SIGMA = 2  # a wide scale is computed on a grid only this fine
# Along thick slices a scale widens to this many voxels, or a tube within a slice would pass for a plate.
_NARROWEST = 0.7
_STENCIL_VARIANCE = 0.2  # the smoothing that finite differences add, in voxels²
_CHUNK = 2**16  # voxels whose Hessians stay in the cache together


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

    `scales` are Gaussian widths in the unit of `spacing`; a tube of radius r answers most at r / √2.
    Hessians are multiplied by the scale squared, so `gamma` is an intensity: a tube of contrast c has a
    Hessian norm of about c / 2, and the customary choice is half of that.
    """
    best = np.zeros(volume.shape, np.float32)
    with ThreadPoolExecutor(workers or usable_cores()) as pool:
        for scale in scales:
            _raise_to_scale(best, volume, scale / np.array(spacing), (alpha, beta, gamma), pool)
    return best


def _raise_to_scale(
    best: np.ndarray,
    volume: np.ndarray,
    sigmas: np.ndarray,
    tolerances: tuple[float, float, float],
    pool: ThreadPoolExecutor,
) -> None:
    """Raise `best` to the vesselness at `sigmas`, which are in voxels along each axis."""
    sigmas = np.maximum(sigmas, _NARROWEST)
    shape = np.minimum(np.ceil(volume.shape / sigmas * _SAMPLES_PER_SIGMA), volume.shape).astype(int)
    steps = volume.shape / shape
    blurs = np.sqrt(np.maximum(sigmas**2 - _STENCIL_VARIANCE * steps**2, (0.5 * steps) ** 2))
    smoothing = [gaussian_weights(*axis, pad=1) for axis in zip(volume.shape, blurs, shape, strict=True)]

    def respond(planes: slice) -> np.ndarray:
        padded = filter_planes(volume, smoothing, slice(planes.start, planes.stop + 2))
        return _slab_vesselness(padded, (sigmas / steps).tolist(), tolerances)

    if (steps > 1).any():
        coarse = np.concatenate(list(pool.map(respond, slab_ranges(shape[0]))))
        enlarging = [linear_weights(*sizes) for sizes in zip(shape, volume.shape, strict=True)]
        responses = pool.map(
            lambda planes: filter_planes(coarse, enlarging, planes), slab_ranges(len(volume))
        )
    else:
        responses = pool.map(respond, slab_ranges(len(volume)))
    for planes, response in zip(slab_ranges(len(volume)), responses, strict=True):
        np.maximum(best[planes], response, out=best[planes])


def _slab_vesselness(
    padded: np.ndarray, sigmas: Sequence[float], tolerances: tuple[float, float, float]
) -> np.ndarray:
    """The vesselness inside a smoothed slab that has one more voxel on every side."""
    result = np.zeros(padded.shape, np.float32)
    strides = (padded[0].size, padded.shape[2], 1)
    end = padded.size - sum(strides)
    for start in range(sum(strides), end, _CHUNK):
        chunk = slice(start, min(start + _CHUNK, end))
        where, hessian = _candidate_hessians(
            padded.ravel(), chunk, strides, np.divide(sigmas, tolerances[2] ** 0.5).tolist()
        )
        result.ravel()[chunk][where] = _tubeness(*eigenvalues(*hessian), *tolerances[:2])
    return result[1:-1, 1:-1, 1:-1]


def _candidate_hessians(
    flat: np.ndarray, chunk: slice, strides: Sequence[int], factors: Sequence[float]
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Where in a chunk the signs allow a tube, and there the entries zz, yy, xx, zy, zx and yx.

    In a bright tube any two eigenvalues have a negative sum, and so have any two diagonal entries.
    A derivative along an axis is multiplied by that axis' factor.
    """

    def shifted(offset: int) -> np.ndarray:
        return flat[chunk.start + offset : chunk.stop + offset]

    twice = 2 * shifted(0)
    zz, yy, xx = ((shifted(s) + shifted(-s) - twice) * f**2 for s, f in zip(strides, factors, strict=True))
    # Curvatures under a hundredth of gamma give a vesselness below 1e-4, and may be rounding alone.
    where = np.flatnonzero((zz + yy < -0.005) & (zz + xx < -0.005) & (yy + xx < -0.005))
    entries = [zz.take(where), yy.take(where), xx.take(where)]
    for first, second in ((0, 1), (0, 2), (1, 2)):
        a, b = strides[first], strides[second]
        mixed = (shifted(a + b) - shifted(a - b)) - (shifted(b - a) - shifted(-a - b))
        entries.append(mixed.take(where) * (factors[first] * factors[second] / 4))
    return where, entries


def eigenvalues(
    zz: np.ndarray, yy: np.ndarray, xx: np.ndarray, zy: np.ndarray, zx: np.ndarray, yx: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The eigenvalues of symmetric 3×3 matrices in rising order, by the trigonometric formula."""
    mean = (zz + yy + xx) / 3
    zz, yy, xx = zz - mean, yy - mean, xx - mean
    spread = np.sqrt((zz * zz + yy * yy + xx * xx) / 6 + (zy * zy + zx * zx + yx * yx) / 3)
    determinant = zz * (yy * xx - yx * yx) + zy * (2 * yx * zx - zy * xx) - zx * zx * yy
    angle = np.arccos(np.clip(determinant / (2 * spread * spread * spread + 1e-30), -1, 1)) / 3
    highest = mean + 2 * spread * np.cos(angle)
    lowest = mean + 2 * spread * np.cos(angle + 2 * np.pi / 3)
    return lowest, 3 * mean - lowest - highest, highest


def _tubeness(
    lowest: np.ndarray, middle: np.ndarray, along: np.ndarray, alpha: float, beta: float
) -> np.ndarray:
    """Frangi's formula, for rising eigenvalues in units of gamma."""
    bright_tube = middle + along <= 0
    middle = np.minimum(middle, -1e-6)
    not_plate = 1 - np.exp(np.square(middle / lowest) * (-0.5 / alpha**2))
    not_blob = np.exp(np.minimum(along * along / (middle * lowest), 1) * (-0.5 / beta**2))
    not_noise = 1 - np.exp(-0.5 * np.minimum(lowest * lowest + middle * middle + along * along, 50))
    return not_plate * not_blob * not_noise * bright_tube
