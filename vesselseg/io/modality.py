"""Telling CT from other scans, by a channel's name or by its voxels."""

import re
import unicodedata
from itertools import pairwise

import numpy as np

_CT_WORD = re.compile(r"(?:c|ce|nc|ne|md|ms|de|4d|3d|ld)?ct(?:a|v|p|pa|ca|ang\w*|scan)?|hu|hounsfield")
_NOT_HOUNSFIELD = {"micro", "µ", "μ", "u", "nano", "cone", "non", "not"}
_SAMPLES = 200_000


def is_ct(channel_name: str) -> bool:
    """Whether a channel holds Hounsfield units: CT, CTA, ccta, `CT angio`, but not OCT or micro-CT."""
    channel_name = unicodedata.normalize("NFKC", channel_name)
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", channel_name).lower())
    words = [word.rstrip("0123456789") for word in words]
    if any(word in _NOT_HOUNSFIELD and after != "contrast" for word, after in pairwise(words)):
        return False
    return any(map(_CT_WORD.fullmatch, words)) or "computedtomogra" in "".join(words)


def guess_modality(voxels: np.ndarray) -> str | None:
    """`CT` for Hounsfield units, `intensity` for what is clearly not CT, and None if it could be either."""
    flat = voxels.ravel(order="K")
    values = flat[np.random.default_rng(0).integers(flat.size, size=_SAMPLES)].astype(np.float32)

    def share(low: float, high: float) -> float:
        return float(np.mean((values >= low) & (values <= high)))

    if share(-1100, -700) > 0.02 and share(-200, 200) > 0.02 and share(-700, -300) < share(-200, 200):
        return "CT"  # air and soft tissue
    if np.abs(values).max() < 50:
        return "intensity"  # normalised already
    has_negatives = share(-np.inf, -0.01 * values.max()) > 0.001
    is_shifted_ct = share(900, 1150) > 5 * share(300, 800) and share(900, 1150) > 0.05
    is_cropped_ct = share(0, 100) > 0.5 and values.max() > 255 and share(0, 10) < 0.02
    return None if has_negatives or is_shifted_ct or is_cropped_ct else "intensity"
