"""The intensities of blood and of the tissue around it, read from a scan with no label.

Only voxels that stand out like a vessel are asked. So air, padding, masking and coverage, which move a scan's
mean and deviation, leave these levels where they are.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from vesselseg.geometry.resampling import filter_axis, linear_weights, slabs_of
from vesselseg.preprocessing.shading import find_shading

BLOOD, DARKEST, BRIGHTEST = 4.0, -12.0, 16.0  # on the scale that networks see, where tissue is 0

# These were chosen on the shifted heads of benchmarks/robustness.py and on two-photon stacks.
_SAMPLES, _CANDIDATES = 500_000, 8000
_DISTANCES = (4, 10)  # from a voxel to its surroundings, in finest voxel sides
_WIDE = 32  # likewise, for a wide vessel
_IN_BLOOD = 0.5  # nearer surroundings lie in that vessel if they give less than this share of its contrast
_STRONG = 0.4  # of the contrast of the strongest vessels
_DIRECTIONS = np.array([step for step in product((-1, 0, 1), repeat=3) if any(step)])
_FACES = _DIRECTIONS[np.abs(_DIRECTIONS).sum(axis=1) == 1]


@dataclass(frozen=True)
class ScanLevels:
    """In the scan's own units. `shading` is the gain of the signal above `dark`, on a coarse grid."""

    tissue: float
    blood: float
    dark: float
    shading: np.ndarray

    def normalized(self, volume: np.ndarray) -> Iterator[np.ndarray]:
        """Float32 slabs along z, with tissue at 0 and blood at `BLOOD` everywhere."""
        scale = BLOOD / (self.blood - self.tissue)
        along_z, along_y, along_x = map(linear_weights, self.shading.shape, volume.shape, strict=True)
        gains = filter_axis(filter_axis(scale / self.shading, along_z, 0), along_y, 1)
        for slab, gain in zip(slabs_of(volume, 2**17), _like_slabs(gains, volume), strict=True):
            values = np.subtract(slab, self.dark, dtype=np.float32, order="C")
            values *= gain @ along_x.T
            values -= (self.tissue - self.dark) * scale
            yield values.clip(DARKEST, BRIGHTEST, out=values)


def _like_slabs(planes: np.ndarray, volume: np.ndarray) -> list[np.ndarray]:
    return np.split(planes, np.cumsum([len(slab) for slab in slabs_of(volume, 2**17)])[:-1])


def _around(volume: np.ndarray, points: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """The values (steps, points) at each step from each point."""
    index = (
        np.clip(points[:, axis] + steps[:, axis, None], 0, size - 1) for axis, size in enumerate(volume.shape)
    )
    return volume[tuple(index)].astype(np.float32)


def _steps(directions: np.ndarray, distance: float, voxel: np.ndarray) -> np.ndarray:
    lengths = distance * np.abs(directions) / np.linalg.norm(directions, axis=1, keepdims=True) / voxel
    return directions * np.maximum(lengths.round(), 1).astype(int)


def _lengthwise(volume: np.ndarray, points: np.ndarray, voxel: np.ndarray, sign: int) -> np.ndarray:
    """The highest value that the scan reaches on two opposite sides of each point, `_WIDE` away."""
    values = sign * _around(volume, points, _steps(_DIRECTIONS, _WIDE, voxel))
    return np.minimum(values, values[::-1]).max(axis=0)


def _candidates(volume: np.ndarray, voxel: np.ndarray, sign: int) -> tuple[np.ndarray, np.ndarray, int]:
    """Points of a lattice that are brighter than those beside them; its values; and the voxels per point."""
    stride = int(np.ceil((volume.size / _SAMPLES) ** (1 / 3)))
    strides = (
        np.minimum(np.maximum(stride / voxel, 1).round(), np.divide(volume.shape, 8)).clip(1).astype(int)
    )
    lattice = sign * volume[tuple(slice(None, None, step) for step in strides)].astype(np.float32)
    prominence = np.zeros_like(lattice)
    for distance in _DISTANCES:
        rises = []
        for axis, step in enumerate(np.maximum(distance / voxel / strides, 1).round().astype(int)):
            index = np.arange(lattice.shape[axis])
            sides = (lattice.take(index + way * step, axis, mode="clip") for way in (-1, 1))
            rises.append(lattice - np.maximum(*sides))
        # The middle one of three: a tube falls off along two axes, and a sheet along one.
        middle = np.minimum(np.maximum(rises[0], rises[1]), np.maximum(np.minimum(*rises[:2]), rises[2]))
        np.maximum(prominence, middle, out=prominence)
    flat = prominence.ravel()
    chosen = np.flatnonzero(
        flat >= np.partition(flat, -min(_CANDIDATES, flat.size))[-min(_CANDIDATES, flat.size)]
    )
    chosen = chosen[flat[chosen] > 0][: 2 * _CANDIDATES]
    return np.column_stack(np.unravel_index(chosen, lattice.shape)) * strides, lattice, int(strides.prod())


def find_levels(volume: np.ndarray, spacing: Sequence[float], *, dark_vessels: bool = False) -> ScanLevels:
    """Of a volume (Z, Y, X). With `dark_vessels`, blood lies below tissue and there is no shading."""
    voxel, sign = np.divide(spacing, min(spacing)), -1 if dark_vessels else 1
    points, lattice, voxels_per_point = _candidates(volume, voxel, sign)
    even = np.ones((1, 1, 1), np.float32)
    dark = float(np.quantile(lattice.ravel()[::7], 0.005))
    if not len(points):
        return ScanLevels(sign * dark, sign * (dark + (float(lattice.max()) - dark or 1)), 0, even)

    # The third and second brightest of a voxel and its neighbours. A hot voxel or noise raises them little.
    near = sign * _around(volume, points, np.vstack([0 * _FACES[:1], _FACES]))
    own, (cores, peaks) = near[0], np.sort(near, axis=0)[-3:-1]
    close, ring, wide = (
        np.sort(sign * _around(volume, points, _steps(_DIRECTIONS, far, voxel)), 0)
        for far in (*_DISTANCES, _WIDE)
    )
    height = np.minimum(own, peaks)
    in_blood = height - ring[20] < _IN_BLOOD * (height - wide[20])
    # A small body in air looks the same, but does not run on as a vessel does.
    in_blood &= _lengthwise(volume, points, voxel, sign) > (ring[13] + wide[13]) / 2
    in_blood &= np.median(volume.shape * voxel) > 2 * _WIDE  # a smaller scan cannot show that
    ring = np.where(in_blood, wide, ring)
    contrast = height - np.minimum(close[20], ring[20])
    strongest = np.sort(contrast)[-min(max(60 // voxels_per_point, 10), len(contrast))]
    strong = np.flatnonzero(contrast >= min(_STRONG * strongest, strongest))
    # Best are vessels that lie alone in an even bed, and not at an edge, in the scalp or among others.
    low, around, high = ring[[3, 13, 22]]
    unevenness = (high - low) / np.maximum(peaks - around, 1e-30)
    chosen = strong[np.argsort(unevenness[strong], kind="stable")[: len(strong) // 3 + 10]]
    points, peaks, cores, around = points[chosen], peaks[chosen], cores[chosen], around[chosen]

    shading = even
    if not dark_vessels and np.median(peaks) > dark:
        shading = find_shading(
            points, np.maximum(peaks - dark, 1e-3 * (np.median(peaks) - dark)), volume.shape, voxel
        )
        gains = shading[tuple((points * shading.shape // volume.shape).T)]
        cores, peaks, around = dark + (np.array([cores, peaks, around]) - dark) / gains
    blood = float(np.quantile(cores, 0.9))
    # Not the median: in a whole head, up to half of these lie beside bone or air.
    tissue = float(np.quantile(around[peaks >= np.median(peaks)], 0.75))
    if blood <= tissue:
        blood = tissue + (float(lattice.max()) - tissue or 1)
    return ScanLevels(sign * tissue, sign * blood, sign * dark, shading)
