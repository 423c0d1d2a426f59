"""From the built-in network's logits to a mask. It says what is a vessel; the scan says where its wall is."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from scipy.ndimage import maximum_filter

from vesselseg.geometry.pieces import Pieces
from vesselseg.geometry.resampling import fill_from_slabs, resample_slabs, slabs_of

OUTSIDE = -1000.0  # the logit of a voxel outside the wanted region

# Chosen on the real scans of benchmarks/draft.py, and checked on phantoms.
_UNLIKELY, _LIKELY, _SURE = -2.0, 2.0, 4.0  # logits
# The least logit of a vessel, by the share of likely vessels among all that is as bright as blood.
_SHARES, _LEAST_LOGITS = (0.11, 0.24), (3.5, -5.5)
# It is no lower than this, from the dimmest voxels to those of median blood. Thick slices lower that floor:
_FLOORS = (-1.5, -3.5)
_THICK_SLICES = (2, 4), (0, 4)  # from this thickness to that, by so much. They hold partly filled voxels.
_BRIGHTER_SHARE = 0.5  # a share among the brighter voxels alone counts for this much
_SEED_MARGIN = 3.0  # by which a piece must pass the least logit in part
_SPECK = 50  # voxels
_REACH = 7  # from a vessel to the tissue that is probed, in finest voxel sides
_DEVIATIONS = 4.3  # of the noise, by which blood stands above that tissue
_FAINTEST = 0.03
# As the noise grows from the one share of blood's height to the other, the scan is smoothed more and more.
_NOISY, _SMOOTHING = (0.125, 0.17), 0.17
_SATURATED_GAIN = 1.7  # how much brighter saturated blood is taken to be than it shows
_FLAT, _ROUGH = 0.75, 0.95  # the spread of saturated and of other blood, as shares of the noise
_SURE_SHARE, _SURE_ENOUGH = 0.1, 1000  # of a piece's voxels, as a share or as a count
_MAIN_TREE = 0.5  # a piece with this share of all the sure voxels needs no surer ones
_MEDIAN_DIFFERENCE = 0.954  # between two draws of unit noise
_WALL = 0.38  # of the height of the brightest neighbour
_BONE_HU, _BONE_OVER_BLOOD = 550, 1.7
_PROBES = 2**15


def _levels(
    volume: np.ndarray, logits: np.ndarray, cores: np.ndarray, voxel: Sequence[float]
) -> tuple[float, float, float]:
    """The tissue's level; the lowest of blood, above the noise but at most halfway up; and the noisiness."""
    rng = np.random.default_rng(0)
    cores = rng.choice(cores, _PROBES)
    steps = np.rint(rng.normal(0, _REACH / np.array(voxel), (_PROBES, 3))).astype(int).T
    probes = np.ravel_multi_index(tuple(np.unravel_index(cores, volume.shape) + steps), volume.shape, "clip")
    plain = probes[logits.take(probes) < _UNLIKELY]
    if not len(plain):
        return 0.0, -np.inf, 0.0
    around = volume.take(plain).astype(float)
    tissue = np.median(around)
    noise = np.median(np.abs(around - volume.take(plain + 2, mode="wrap"))) / _MEDIAN_DIFFERENCE
    blood = np.quantile(volume.take(cores).astype(float), [0.5, 0.84, 0.98])  # a deviation apart, if normal
    # Saturation flattens the noise of blood, or of its brightest part, below that of tissue.
    gain = np.interp(np.diff(blood).min(), [_FLAT * noise, _ROUGH * noise + 1e-9], [_SATURATED_GAIN, 1])
    height = blood[0] - tissue
    margin = min(max(_DEVIATIONS * noise, _FAINTEST * height), height / 2)
    noisiness = np.interp(noise, np.multiply(_NOISY, abs(height) * gain), [0, 1])
    return float(tissue), float(tissue + margin * gain), float(noisiness)


def _smoothed(volume: np.ndarray, share: float, voxel: Sequence[float]) -> np.ndarray:
    """Each voxel takes this `share` from either neighbour along each axis, but not across thick slices."""
    weights = []
    for size, side in zip(volume.shape, voxel, strict=True):
        beside = (np.eye(size, k=1, dtype="f4") + np.eye(size, k=-1, dtype="f4")) * share * (side < 2)
        weights.append(beside + np.diag(1 - beside.sum(axis=1)))
    return fill_from_slabs(np.empty_like(volume), resample_slabs(slabs_of(volume), weights))


def _highest_nearby(volume: np.ndarray, voxels: np.ndarray, voxel: Sequence[float]) -> np.ndarray:
    """At flat indices, the maximum over each voxel and its neighbours. Thick slices count on their own."""
    points, highest = np.array(np.unravel_index(voxels, volume.shape)), volume.take(voxels)
    for step in product(*([-1, 0, 1] if side < 2 else [0] for side in voxel)):
        neighbours = np.ravel_multi_index(tuple(points + np.reshape(step, (3, 1))), volume.shape, "clip")
        highest = np.maximum(highest, volume.take(neighbours))
    return highest


def exclude_bone(hounsfield: np.ndarray, logits: np.ndarray) -> None:
    """Ribs and ridges of bone are tubes too. Bone is what is far denser than the faintest sure vessels."""
    sure = hounsfield[logits > _SURE]
    if len(sure):
        bone = hounsfield > max(_BONE_HU, _BONE_OVER_BLOOD * float(np.quantile(sure, 0.1)))
        logits[maximum_filter(bone, 5)] = OUTSIDE


def _least_logits(values: np.ndarray, logits: np.ndarray, thickness: float) -> np.ndarray:
    """Per bright voxel. Where little but vessels is as bright as it, its brightness is good evidence."""
    levels = np.quantile(values[logits > _SURE][:: len(values) // _PROBES + 1], [0, 0.1, 0.2, 0.35, 0.5])
    levels[0], likely = values.min(), values[logits > _LIKELY]
    shares = [np.count_nonzero(likely >= level) / np.count_nonzero(values >= level) for level in levels]
    shares[1:] = np.multiply(shares[1:], _BRIGHTER_SHARE)
    least = np.interp(np.maximum.accumulate(shares), _SHARES, _LEAST_LOGITS)
    floors = np.linspace(*_FLOORS, len(levels)) - np.interp(thickness, *_THICK_SLICES)
    return np.maximum(least, floors).astype(np.float32)[np.searchsorted(levels, values, "right") - 1]


def vessel_mask(volume: np.ndarray, logits: np.ndarray, voxel: Sequence[float]) -> np.ndarray:
    """The pieces of possible vessel, as bright as blood, of which the network is sure in part."""
    cores = np.flatnonzero(logits > _SURE)
    if not len(cores):
        return np.zeros(volume.shape, bool)
    tissue, lowest, noisiness = _levels(volume, logits, cores, voxel)
    if noisiness:
        volume = _smoothed(volume, _SMOOTHING * noisiness, voxel)
    voxels = np.flatnonzero((volume > lowest) & (logits > OUTSIDE))
    values, own = volume.take(voxels).astype(np.float32), logits.take(voxels).astype(np.float32)
    mask = np.zeros(volume.shape, bool)
    if not (own > _SURE).any():
        return mask
    least = _least_logits(values, own, max(voxel))
    kept = own >= _SURE
    # A doubtful voxel needs a likelier neighbour, and must not be the blur beside a far brighter one.
    doubtful = np.flatnonzero(~kept & (own > np.minimum(least, 0)))
    is_blur = values[doubtful] - tissue < _WALL * (_highest_nearby(volume, voxels[doubtful], voxel) - tissue)
    kept[doubtful] = ~is_blur & (_highest_nearby(logits, voxels[doubtful], voxel) > least[doubtful])
    mask.put(voxels[kept], True)
    pieces = Pieces(mask)
    seeds = pieces.total(logits > max(_SURE, least.max() + _SEED_MARGIN))
    is_sure = seeds >= np.minimum(_SURE_SHARE * pieces.sizes, _SURE_ENOUGH)
    sure = pieces.total(logits > _SURE)
    is_sure |= sure > max(_MAIN_TREE * sure.sum(), _SURE_ENOUGH)
    return pieces.mask(is_sure & (pieces.sizes >= _SPECK))
