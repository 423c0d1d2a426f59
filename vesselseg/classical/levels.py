"""Intensity levels and scales, read from a scan with bright vessels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vesselseg.classical.gaussian import smooth

_SAMPLES = 2**18
_PROBES = 2**14
_QUARTILE = 0.6745  # of a normal distribution, in standard deviations from its middle
_SPREADS = 5  # quartile distances that blood stands above tissue: 3.4 standard deviations of noise
_FAINTEST = 0.1  # share of the vessels' contrast, below which a voxel is never blood
_CLIPPED_GAIN = 1.7  # how much brighter clipped blood is taken to be than it shows
_NOISY = 8  # blood's height in standard deviations of the noise, under which a scan is smoothed


def sample(volume: np.ndarray, region: np.ndarray | None = None) -> np.ndarray:
    """Up to `_SAMPLES` evenly spread voxels, as float32."""
    values = volume.ravel() if region is None else volume[region]
    step = len(values) // _SAMPLES + 1
    while step > 1 and np.gcd(step, volume.shape[-1]) > 1:  # visit every column
        step += 1
    return values[::step].astype(np.float32)


def otsu(values: np.ndarray) -> float:
    """The threshold with the largest variance between the classes (Otsu 1979). Infinite for equal values."""
    levels, counts = np.unique(values, return_counts=True)
    if len(levels) < 2:
        return np.inf
    levels = levels.astype(float)
    below = np.cumsum(counts)[:-1].astype(float)
    excess = np.cumsum(counts * (levels - np.average(levels, weights=counts)))[:-1]
    return float(levels[np.argmax(excess**2 / (below * (len(values) - below)))])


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


@dataclass(frozen=True)
class Levels:
    """The intensities of blood and of the tissue around it."""

    blood: float
    tissue: float
    bed: float  # right beside the vessels, where that is darker, as fat is; else the tissue's
    spread: float  # of the tissue, from its median to a quartile
    noise: float  # its standard deviation in the tissue
    clipped: bool  # blood reaches the top of the range, so its true level is higher

    @property
    def noisy(self) -> bool:
        """Whether noise alone often makes tissue pass for half-filled voxels."""
        return not self.clipped and _NOISY * self.noise > self.blood - self.tissue

    @property
    def threshold(self) -> float:
        """Just above what tissue reaches, and at most halfway from bed to blood. Clipped blood raises it."""
        height = self.blood - self.tissue
        halfway = max((self.bed + self.blood) / 2 - self.tissue, height / 4)
        margin = min(max(_SPREADS * self.spread, _FAINTEST * height), halfway)
        return self.tissue + margin * (_CLIPPED_GAIN if self.clipped else 1)


def probes_near(voxels: np.ndarray, shape: Sequence[int], reach: np.ndarray) -> np.ndarray:
    """Flat indices scattered around those of `voxels`, by about `reach` voxels along each axis."""
    rng = np.random.default_rng(0)
    reach = np.minimum(reach, np.divide(shape, 8))
    steps = np.rint(rng.normal(0, reach, (_PROBES, 3))).astype(int).T
    centres = np.unravel_index(rng.choice(voxels, _PROBES), shape)
    return np.ravel_multi_index(tuple(centres + steps), shape, mode="clip")


def measure_levels(volume: np.ndarray, cores: np.ndarray, plain: np.ndarray, beside: np.ndarray) -> Levels:
    """Blood from the voxels at the flat indices `cores`, tissue from `plain`, and the bed from `beside`."""
    blood, bed = (_quantiles(volume.take(voxels), 0.5)[0] for voxels in (cores, beside))
    top, noise = float(volume.max()), noise_level(volume, plain)
    around = volume.take(plain).astype(np.float32)
    for _ in range(3):
        low, tissue, high = _quantiles(around, 0.25, 0.5, 0.75)
        spread = min(tissue - low, high - tissue)  # air widens the lower half, and other vessels the upper
        spread = spread or _QUARTILE * noise  # with few photons, most of the tissue is 0
        clipped = blood >= tissue + 0.95 * (top - tissue)
        levels = Levels(blood, tissue, min(bed, tissue), spread, noise, clipped)
        around = around[around <= max(levels.threshold, tissue)]  # less vessels that the filter missed
    return levels
