"""Telling CT from other scans, by a channel's name or by its voxels."""

import re
import unicodedata
from itertools import pairwise

import numpy as np

_CT_WORD = re.compile(r"(?:c|ce|nc|ne|md|ms|de|4d|3d|ld)?ct(?:a|v|p|pa|ca|ang\w*|scan)?|hu|hounsfield")
_NOT_HOUNSFIELD = {"micro", "µ", "μ", "u", "nano", "cone", "non", "not"}
_SAMPLES = 200_000
_LEAST_AIR = 0.001  # share of the voxels, so that a few outliers do not pass for air
_BIN_HU = 20
_LEAST_FAT, _LEAST_SOFT_TISSUE = 0.002, 0.03  # shares of the voxels in one bin


def is_ct(channel_name: str) -> bool:
    """Whether a channel holds Hounsfield units: CT, CTA, ccta, `CT angio`, but not OCT or micro-CT."""
    channel_name = unicodedata.normalize("NFKC", channel_name)
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", channel_name).lower())
    words = [word.rstrip("0123456789") for word in words]
    if any(word in _NOT_HOUNSFIELD and after != "contrast" for word, after in pairwise(words)):
        return False
    return any(map(_CT_WORD.fullmatch, words)) or "computedtomogra" in "".join(words)


def guess_modality(voxels: np.ndarray) -> str | None:
    """Tell from its voxels whether a scan is in Hounsfield units.

    Parameters
    ----------
    voxels : ndarray of any shape
        The scan's values, with any slope and intercept applied.

    Returns
    -------
    str or None
        "CT" if it has soft tissue and either air or fat at their Hounsfield values, "intensity" for what is
        clearly not CT, and None if it could be either.
    """
    rng = np.random.default_rng(0)
    values = voxels[tuple(rng.integers(size, size=_SAMPLES) for size in voxels.shape)].astype(np.float32)

    def share(low: float, high: float) -> float:
        return float(np.mean((values > low) & (values <= high)))

    # The ratios were chosen on CT of a head, a chest, an abdomen and a phantom, and on MR and microscopy.
    air, valley, tissue = share(-np.inf, -850), share(-500, -300), share(-200, 200) / 2
    under_air = share(values.min(), -1200)  # any filler aside
    has_air = air > max(_LEAST_AIR, 20 * under_air)
    if (has_air and min(air, tissue) > valley and max(air, tissue) > 2 * valley) or _has_fat(values):
        return "CT"
    if np.abs(values).max() < 50:
        return "intensity"  # normalised already
    has_negatives = share(-np.inf, -0.01 * values.max()) > 0.001
    is_shifted_ct = share(900, 1150) > 5 * share(300, 800) and share(900, 1150) > 0.05
    is_cropped_ct = share(-1, 100) > 0.5 and values.max() > 255 and share(-1, 10) < 0.02
    return None if has_negatives or is_shifted_ct or is_cropped_ct else "intensity"


def _has_fat(values: np.ndarray) -> bool:
    """Whether the histogram has a peak or shoulder at the Hounsfield value of fat, beside soft tissue.

    Noise around tissue or around a background of 0 has no dip at 0. The background of an MR whose mean was
    subtracted can lie where fat does, but it ends abruptly on its lower side. The ratios were chosen on crops
    of an abdominal CT, and of MR and microscopy with many offsets and scales.
    """
    centres = np.arange(-200, 141, _BIN_HU)
    shares = np.histogram(values, np.append(centres, centres[-1] + _BIN_HU) - _BIN_HU / 2)[0] / len(values)
    peak, is_tissue = int(shares[centres <= -60].argmax()), centres >= 40
    fat, water, tissues = shares[peak], shares[centres == 0][0], shares[is_tissue]
    weights = centres[peak] / (centres[peak] - centres[is_tissue])
    has_dip = water < 0.9 * (fat ** (1 - weights) * tissues**weights).max()  # on a logarithmic scale
    has_shoulder = centres[peak] >= -120 and fat > max(_LEAST_FAT, water / 4, 5 * shares[peak - 4])
    has_tail = shares[peak - 2] > fat / 100 and values.min() < -130
    return bool(has_dip and has_shoulder and has_tail and tissues.max() > max(_LEAST_SOFT_TISSUE, fat / 3))
