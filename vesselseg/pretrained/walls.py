"""From the built-in network's logits to a mask. It says what is a vessel; the scan says where its wall is."""

from collections.abc import Sequence

import numpy as np

from vesselseg.geometry.pieces import Pieces

# Chosen on the real scans of benchmarks/draft.py, and checked on phantoms.
_POSSIBLE, _SURE = -2.0, 4.0  # logits
_SPECK = 30  # voxels
_REACH = 12  # from a vessel to the tissue that is probed, in finest voxel sides
_DEVIATIONS = 3.0  # by which blood stands above that tissue
_FAINTEST = 0.03
_SATURATED_GAIN = 1.7  # how much brighter saturated blood is taken to be than it shows
_SURE_SHARE = 0.1
_PROBES = 2**15


def _lowest_blood(volume: np.ndarray, logits: np.ndarray, cores: np.ndarray, voxel: Sequence[float]) -> float:
    """Just above what the tissue around the vessels reaches, and at most halfway up to blood."""
    rng = np.random.default_rng(0)
    cores = rng.choice(cores, _PROBES)
    steps = np.rint(rng.normal(0, _REACH / np.array(voxel), (_PROBES, 3))).astype(int).T
    probes = np.ravel_multi_index(tuple(np.unravel_index(cores, volume.shape) + steps), volume.shape, "clip")
    plain = probes[logits.take(probes) < _POSSIBLE]
    if not len(plain):
        return -np.inf
    low, tissue, high = np.quantile(volume.take(plain).astype(float), [0.16, 0.5, 0.84])
    deviation = min(tissue - low, high - tissue)  # air widens the lower half, and other vessels the upper
    blood, brighter = np.quantile(volume.take(cores).astype(float), [0.5, 0.84])
    height = blood - tissue
    margin = min(max(_DEVIATIONS * deviation, _FAINTEST * height), height / 2)
    # Saturation flattens the noise of blood below that of tissue.
    gain = np.interp(brighter - blood, [0.7 * deviation, 0.95 * deviation + 1e-9], [_SATURATED_GAIN, 1])
    return float(tissue + margin * gain)


def vessel_mask(volume: np.ndarray, logits: np.ndarray, voxel: Sequence[float]) -> np.ndarray:
    """The pieces of possible vessel, as bright as blood, of which the network is sure in part."""
    possible = np.flatnonzero(logits > _POSSIBLE)
    cores = possible[logits.take(possible) > _SURE]
    mask = np.zeros(volume.shape, bool)
    if len(cores):
        mask.put(possible[volume.take(possible) > _lowest_blood(volume, logits, cores, voxel)], True)
    pieces = Pieces(mask)
    return pieces.mask(
        (pieces.sizes >= _SPECK) & (pieces.total(logits > _SURE) >= _SURE_SHARE * pieces.sizes)
    )
