"""Intensity levels and scales, read from a scan with bright vessels."""

from collections.abc import Sequence

import numpy as np

from vesselseg.classical.gaussian import smooth

_SAMPLES = 2**18
_PROBES = 2**14
_QUARTILE = 0.6745  # of a normal distribution, in standard deviations from its middle


def sample(volume: np.ndarray, region: np.ndarray | None = None) -> np.ndarray:
    """Up to `_SAMPLES` evenly spread voxels, as float32."""
    values = volume.ravel() if region is None else volume[region]
    step = len(values) // _SAMPLES + 1
    while step > 1 and np.gcd(step, volume.shape[-1]) > 1:  # visit every column
        step += 1
    return values[::step].astype(np.float32)


def otsu(values: np.ndarray) -> float:
    """Otsu's threshold, which is one of the values. Infinite if they are all equal."""
    from skimage.filters import threshold_otsu

    levels, counts = np.unique(values, return_counts=True)
    return float(threshold_otsu(hist=(counts, levels.astype(float)))) if len(levels) > 1 else np.inf


def _quantiles(values: np.ndarray, *shares: float) -> list[float]:
    """The nearest values to some quantiles, by sorting, which is many times faster than `np.quantile`."""
    return np.sort(values)[np.rint(np.multiply(shares, len(values) - 1)).astype(int)].tolist()


def contrast(values: np.ndarray) -> float:
    """How far the brightest structures stand above the typical voxel, with a few outliers left out."""
    if not len(values):
        return 0.0
    darkest, typical, bright, brightest = _quantiles(values, 0, 0.5, 0.999, 1)
    return bright - typical or brightest - typical or brightest - darkest


def noise_level(volume: np.ndarray, probes: np.ndarray | None = None) -> float:
    """The noise's standard deviation, from how voxels differ from a neighbour. `probes` are flat indices."""
    if probes is None:
        probes = np.random.default_rng(0).integers(volume.size, size=_PROBES)
    differences = volume.take(probes).astype(np.float32) - volume.take(probes - 1)
    if np.count_nonzero(differences) > len(probes) / 2:
        return _quantiles(np.abs(differences), 0.5)[0] / (_QUARTILE * 2**0.5)
    # Most voxels are equal, as with few photons. Unlike an edge, a lone count differs from both neighbours.
    onward = volume.take(probes).astype(np.float32) - volume.take(probes + 1, mode="wrap")
    return float(np.sqrt(max((differences * onward).mean(), 0)))


def choose_scales(volume: np.ndarray, spacing: Sequence[float]) -> list[float]:
    """Gaussian widths that double from the finest voxel side up to a 16th of the scan's middle extent.

    They go on up to a quarter of it while something that thick is as bright as the brightest structures.
    """
    extent = sorted(np.multiply(volume.shape, spacing))[1]
    scales = [min(spacing) * factor for factor in (1, 2, 4)]
    values = sample(volume)
    bright = _quantiles(values, 0.5)[0] + 0.65 * (contrast(values) - 2 * noise_level(volume))
    while (wider := 2 * scales[-1]) <= extent / 4:
        if wider > extent / 16 and _brightest_mean(volume, wider / np.array(spacing)) <= bright:
            break
        scales.append(wider)
    return scales


def _brightest_mean(volume: np.ndarray, widths: np.ndarray) -> float:
    """The largest mean over a neighbourhood of `widths` voxels, from four samples to a width."""
    steps = np.maximum(widths // 4, 1).astype(int)
    thinned = volume[:: steps[0], :: steps[1], :: steps[2]]
    shape = np.minimum(np.ceil(volume.shape / widths), thinned.shape).astype(int)
    return float(smooth(thinned, 0.7 * widths / steps, shape.tolist()).max())
