"""The built-in model on one scan."""

import threading
from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from vesselseg.geometry.grid import box_around
from vesselseg.geometry.resampling import fill_from_slabs, slabs_of
from vesselseg.preprocessing.levels import BRIGHTEST, DARKEST, find_levels
from vesselseg.pretrained.scales import SURE_RADIUS, built_in_predictor, vessel_logits
from vesselseg.pretrained.walls import OUTSIDE, exclude_bone, vessel_mask

_SOFT_TISSUE_HU, _HU_PER_UNIT = 50, 60  # puts portal veins near 2, and arteries near 5
_COARSEST = 4
_MARGIN = 24  # voxels around a region that the network still sees

_turn = threading.Lock()  # threads take turns at the network, and read and write meanwhile


def _normalized(volume: np.ndarray, voxel: Sequence[float], *, dark: bool, is_ct: bool) -> np.ndarray:
    if is_ct:
        gain = np.float32((-1 if dark else 1) / _HU_PER_UNIT)
        hounsfield = (slab.astype(np.float32).clip(min=-1000) for slab in slabs_of(volume))
        slabs = (((slab - _SOFT_TISSUE_HU) * gain).clip(DARKEST, BRIGHTEST) for slab in hounsfield)
    else:
        slabs = (slab for slab in find_levels(volume, voxel, dark_vessels=dark).normalized(volume))
    return fill_from_slabs(np.empty(volume.shape, np.float16), slabs)


def segment(
    volume: np.ndarray,
    voxel: Sequence[float],
    *,
    dark: bool = False,
    is_ct: bool = False,
    region: np.ndarray | None = None,
    largest_radius: float | None = None,
    keep_probabilities: bool = False,
    device: str,
) -> tuple[np.ndarray, np.ndarray | None]:
    """The mask of a volume (Z, Y, X), and its float32 probabilities. Lengths are in finest voxel sides."""
    mask = np.zeros(volume.shape, bool)
    probabilities = np.zeros(volume.shape, np.float32) if keep_probabilities else None
    if region is not None and not region.any():
        return mask, probabilities
    box = (slice(None),) * 3 if region is None else box_around(region, _MARGIN)
    normalized = _normalized(volume[box], voxel, dark=dark, is_ct=is_ct)
    coarsest = _COARSEST if largest_radius is None else largest_radius / SURE_RADIUS
    # In one or two slices a line has no cross-section, so they are laid between slices of plain tissue.
    margins = [(4 * (size < 3),) * 2 for size in normalized.shape]
    padded = np.pad(normalized, margins) if np.any(margins) else normalized
    with _turn:
        logits = vessel_logits(padded, voxel, coarsest, built_in_predictor(device))
    inner = tuple(slice(before, -after or None) for before, after in margins)
    logits = np.ascontiguousarray(logits[inner])
    if region is not None:
        logits[~region[box]] = OUTSIDE
    if is_ct and not dark:
        exclude_bone(volume[box], logits)
    mask[box] = vessel_mask(normalized, logits, voxel)
    if probabilities is not None:
        probabilities[box] = expit(logits, dtype=np.float32)
    return mask, probabilities
