"""Intensity levels and scales, read from a scan with bright vessels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vesselseg.classical.gaussian import smooth

_SAMPLES = 2**20
_PROBES = 2**16
_PROBE_REACH = 24  # how far from a vessel its surroundings are probed, in finest voxel sides
_SPREADS = 5  # quartile distances that blood stands above tissue: 3.4 standard deviations of noise
_FAINTEST = 0.1  # share of the vessels' contrast, below which a voxel is never blood


def sample(volume: np.ndarray, region: np.ndarray | None = None) -> np.ndarray:
    """Up to about a million evenly spread voxels, as float32."""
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


def in_hounsfield_units(values: np.ndarray) -> bool:
    """Whether sampled voxels show CT's peaks of air and of soft tissue, with a valley between them."""
    air, valley, tissue = (
        np.count_nonzero((low < values) & (values <= high))
        for low, high in ((-np.inf, -850), (-500, -300), (-150, 150))
    )
    under_air = np.count_nonzero((values.min() < values) & (values < -1200))  # any filler aside
    return bool(air > max(valley, 20 * under_air) and tissue > 4 * valley)


def contrast(values: np.ndarray) -> float:
    """How far the brightest structures stand above the typical voxel, with a few outliers left out."""
    if not len(values):
        return 0.0
    typical, bright, brightest = np.quantile(values, [0.5, 0.999, 1])
    return float(bright - typical or brightest - typical or np.ptp(values))


def _noise(volume: np.ndarray) -> float:
    """The standard deviation of the noise, from how voxels differ from a neighbour."""
    probes = np.random.default_rng(0).integers(volume.size, size=_PROBES)
    differences = volume.take(probes).astype(np.float32) - volume.take(probes - 1)
    return float(np.median(np.abs(differences))) / (0.6745 * 2**0.5)


def choose_gamma(volume: np.ndarray, region: np.ndarray | None) -> float:
    """Frangi's rule, half the Hessian norm of the strongest tube, but well clear of the noise."""
    return max(contrast(sample(volume, region)) / 4, 2.5 * _noise(volume)) or 1.0


def choose_scales(volume: np.ndarray, spacing: Sequence[float]) -> list[float]:
    """Gaussian widths that double from the finest voxel side up to a 16th of the scan's middle extent.

    They go on up to a quarter of it while something that thick is as bright as the brightest structures.
    """
    extent = sorted(np.multiply(volume.shape, spacing))[1]
    scales = [min(spacing) * factor for factor in (1, 2, 4)]
    values = sample(volume)
    bright = np.median(values) + 0.65 * (contrast(values) - 2 * _noise(volume))
    while (wider := 2 * scales[-1]) <= extent / 4:
        sigmas = [wider / side for side in spacing]
        shape = np.minimum(np.ceil(np.divide(volume.shape, sigmas)), volume.shape).astype(int).tolist()
        if wider > extent / 16 and smooth(volume, [0.7 * sigma for sigma in sigmas], shape).max() <= bright:
            break
        scales.append(wider)
    return scales


@dataclass(frozen=True)
class Levels:
    """The intensities of blood and of the tissue around it."""

    blood: float
    tissue: float
    spread: float  # of the tissue, from its median to a quartile
    clipped: bool  # blood reaches the top of the range, so its true level is higher

    @property
    def noisy(self) -> bool:
        """Whether plain tissue often passes for half-filled voxels."""
        return not self.clipped and _SPREADS * self.spread > (self.blood - self.tissue) / 2

    @property
    def threshold(self) -> float:
        """Just above what tissue reaches, and at most halfway to blood, unless blood's level is unknown."""
        height = self.blood - self.tissue
        most = 0.85 if self.clipped else 0.5
        return self.tissue + min(max(_SPREADS * self.spread, _FAINTEST * height), most * height)


def measure_levels(
    volume: np.ndarray, spacing: Sequence[float], cores: np.ndarray, plain: np.ndarray
) -> Levels:
    """Blood from the voxels in `cores`, and tissue from the `plain` voxels near them, so not from far air."""
    rng = np.random.default_rng(0)
    centres = rng.choice(np.flatnonzero(cores), _PROBES)
    blood = float(np.median(volume.take(centres)))
    reach = np.minimum(_PROBE_REACH * min(spacing) / np.array(spacing), np.divide(volume.shape, 8))
    steps = np.rint(rng.normal(0, reach, (_PROBES, 3))).astype(int).T
    probes = np.ravel_multi_index(
        tuple(np.unravel_index(centres, volume.shape) + steps), volume.shape, mode="clip"
    )
    around = volume.take(probes[plain.take(probes)] if plain.take(probes).any() else probes).astype(
        np.float32
    )
    top = float(volume.max())
    for _ in range(3):
        low, tissue, high = np.quantile(around, [0.25, 0.5, 0.75]).tolist()
        spread = min(tissue - low, high - tissue)  # air widens the lower half, and other vessels the upper
        levels = Levels(blood, tissue, spread, clipped=blood >= tissue + 0.95 * (top - tissue))
        around = around[around <= max(levels.threshold, tissue)]  # less vessels that the filter missed
    return levels
