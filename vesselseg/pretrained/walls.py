"""From the built-in network's logits to a mask. It says what is a vessel; the scan says where its wall is."""

from collections.abc import Sequence

import numpy as np

from vesselseg.geometry.pieces import Pieces

OUTSIDE = -1000.0  # the logit of a voxel outside the wanted region

# Chosen on the real scans of benchmarks/draft.py, and checked on phantoms.
_UNLIKELY, _LIKELY, _SURE = -2.0, 2.0, 4.0  # logits
# The least logit of a vessel, by the share of likely vessels among all that is as bright as blood.
_SHARES, _LEAST_LOGITS = (0.1, 0.3), (2.5, -3.0)
_SPECK = 50  # voxels
_REACH = 7  # from a vessel to the tissue that is probed, in finest voxel sides
_DEVIATIONS = 4.3  # of the noise, by which blood stands above that tissue
_FAINTEST = 0.03
_SATURATED_GAIN = 1.7  # how much brighter saturated blood is taken to be than it shows
_FLAT, _ROUGH = 0.7, 0.9  # the spread of saturated and of other blood, as shares of the noise
_SURE_SHARE, _SURE_ENOUGH = 0.1, 1000  # of a piece's voxels, as a share or as a count
_MEDIAN_DIFFERENCE = 0.954  # between two draws of unit noise
_PROBES = 2**15


def _lowest_blood(volume: np.ndarray, logits: np.ndarray, cores: np.ndarray, voxel: Sequence[float]) -> float:
    """Just above what the tissue around the vessels reaches, and at most halfway up to blood."""
    rng = np.random.default_rng(0)
    cores = rng.choice(cores, _PROBES)
    steps = np.rint(rng.normal(0, _REACH / np.array(voxel), (_PROBES, 3))).astype(int).T
    probes = np.ravel_multi_index(tuple(np.unravel_index(cores, volume.shape) + steps), volume.shape, "clip")
    plain = probes[logits.take(probes) < _UNLIKELY]
    if not len(plain):
        return -np.inf
    around = volume.take(plain).astype(float)
    tissue = np.median(around)
    noise = np.median(np.abs(around - volume.take(plain + 2, mode="wrap"))) / _MEDIAN_DIFFERENCE
    blood, brighter = np.quantile(volume.take(cores).astype(float), [0.5, 0.84])
    height = blood - tissue
    margin = min(max(_DEVIATIONS * noise, _FAINTEST * height), height / 2)
    # Saturation flattens the noise of blood below that of tissue.
    gain = np.interp(brighter - blood, [_FLAT * noise, _ROUGH * noise + 1e-9], [_SATURATED_GAIN, 1])
    return float(tissue + margin * gain)


def vessel_mask(volume: np.ndarray, logits: np.ndarray, voxel: Sequence[float]) -> np.ndarray:
    """The pieces of possible vessel, as bright as blood, of which the network is sure in part."""
    cores = np.flatnonzero(logits > _SURE)
    if not len(cores):
        return np.zeros(volume.shape, bool)
    mask = volume > _lowest_blood(volume, logits, cores, voxel)
    bright = logits[mask]
    bright = bright[bright > OUTSIDE]
    # Where little but vessels is bright, brightness is good evidence. Among cells or bone it is not.
    mask &= logits > np.interp(
        np.count_nonzero(bright > _LIKELY) / max(len(bright), 1), _SHARES, _LEAST_LOGITS
    )
    pieces = Pieces(mask)
    is_sure = pieces.total(logits > _SURE) >= np.minimum(_SURE_SHARE * pieces.sizes, _SURE_ENOUGH)
    return pieces.mask(is_sure & (pieces.sizes >= _SPECK))
