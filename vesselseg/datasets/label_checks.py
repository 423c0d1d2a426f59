"""Whether labels fit their scans.

A label fits if the scan differs more between the two sides of its outline where it lies than anywhere nearby.
That holds for bright and dark vessels, however faint, and for labels that leave vessels out.
"""

from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np
from pydantic import BaseModel

from vesselseg.io.scans import Scan

# Chosen on head MRA, two-photon stacks, liver CT and micro-CT, each sound and with each fault.
_FITS = 0.85  # of the best contrast nearby
_LEAST_CONTRAST, _LEAST_SHARE_OF_USUAL = 0.15, 0.35  # their sound labels have contrasts of 0.7 to 1
_CLEAR_CONTRAST = 0.5
_PAIRS, _SEARCH_PAIRS, _FEWEST = 4000, 300, 100
_PAIR_DISTANCES = (2, 12)  # in voxels of the finest axis
_FAR_SHIFTS = np.array(list(product(range(-9, 10, 3), repeat=3)))
_NEAR_SHIFTS = np.array(sorted(product((-1, 0, 1), repeat=3), key=np.linalg.norm))


class LabelFit(BaseModel):
    """A contrast is how much more often a labelled voxel is brighter than a nearby one than darker, ±1."""

    vessel_share: float  # of all voxels
    annotated_share: float
    contrast: float | None = None  # None if the label is too small to tell
    best_contrast: float = 0
    best_shift: tuple[int, ...] = (0, 0, 0)  # in voxels, along the axes of the scan's file

    @property
    def is_dense(self) -> bool:
        return self.vessel_share > self.annotated_share / 2


def measure_fit(channels: Sequence[Scan], label: np.ndarray, ignore: int | None = None) -> LabelFit:
    """Measure how well a label's largest class lies on the channel that shows it best.

    Parameters
    ----------
    channels : sequence of Scan
        All on one grid.
    label : ndarray (i, j, k)
        Class numbers on that grid.
    ignore : int, optional
        The number of voxels that were not annotated.
    """
    flat = label.ravel(order="F")
    marked = flat != 0 if ignore is None else (flat != 0) & (flat != ignore)
    vessels, ignored = np.flatnonzero(marked), 0 if ignore is None else np.count_nonzero(flat == ignore)
    fit = LabelFit(vessel_share=len(vessels) / flat.size, annotated_share=1 - ignored / flat.size)
    if len(vessels) < _FEWEST:
        return fit
    pairs = _pairs_across_the_outline(label, flat, vessels, channels[0].grid.spacing)
    if pairs.shape[1] < _SEARCH_PAIRS:
        return fit
    in_place = [float(_contrasts(one.voxels, pairs, _NEAR_SHIFTS[:1])[0]) for one in channels]
    shown = int(np.argmax(np.abs(in_place)))
    voxels, fit.contrast = channels[shown].voxels, in_place[shown]
    far = _FAR_SHIFTS[np.abs(_contrasts(voxels, pairs[:, :_SEARCH_PAIRS], _FAR_SHIFTS)).argmax()]
    peaks = [_climb(voxels, pairs, start) for start in np.unique([_NEAR_SHIFTS[0], far], axis=0)]
    fit.best_contrast, fit.best_shift = max(peaks, key=lambda peak: abs(peak[0]))
    return fit


def _pairs_across_the_outline(
    label: np.ndarray, flat: np.ndarray, vessels: np.ndarray, spacing: Sequence[float]
) -> np.ndarray:
    """Indices (2, pairs, 3): a voxel of the largest class, and one of the background near it."""
    random = np.random.default_rng(0)
    drawn = random.choice(vessels, 8 * _PAIRS)
    drawn = drawn[flat[drawn] == np.bincount(flat[drawn]).argmax()]
    inside = np.column_stack(np.unravel_index(drawn, label.shape, order="F"))
    steps = random.normal(size=inside.shape)
    steps *= (random.uniform(*_PAIR_DISTANCES, len(steps)) / np.linalg.norm(steps, axis=1))[:, None]
    outside = inside + np.rint(steps * min(spacing) / spacing).astype(int)
    outside = outside.clip(0, np.subtract(label.shape, 1))
    return np.stack([inside, outside])[:, label[tuple(outside.T)] == 0][:, :_PAIRS]


def _contrasts(voxels: np.ndarray, pairs: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """The contrast of the label, moved by each of the `shifts` (n, 3)."""
    moved = (pairs[..., axis, None] + shifts[:, axis] for axis in range(3))
    inside, outside = voxels[
        tuple(at.clip(0, size - 1) for at, size in zip(moved, voxels.shape, strict=True))
    ]
    return (inside > outside).mean(axis=0) - (inside < outside).mean(axis=0)


def _climb(voxels: np.ndarray, pairs: np.ndarray, shift: np.ndarray) -> tuple[float, tuple[int, ...]]:
    """The strongest contrast within a few steps uphill from `shift`, and where it is."""
    for _ in range(4):
        contrasts = _contrasts(voxels, pairs, shift + _NEAR_SHIFTS)
        best = np.abs(contrasts).argmax()
        shift = shift + _NEAR_SHIFTS[best]
        if best == 0:
            break
    return float(contrasts[best]), tuple(shift.tolist())


def label_faults(fits: Mapping[str, LabelFit]) -> dict[str, str]:
    """By case, what is likely wrong with its label. Cases that look sound are left out."""
    contrasts = [fit.contrast for fit in fits.values() if fit.contrast and not fit.is_dense] or [0]
    usual_sign, usual = float(np.sign(contrasts).sum()), float(np.quantile(np.abs(contrasts), 0.75))
    least = max(_LEAST_CONTRAST, _LEAST_SHARE_OF_USUAL * usual)
    faults = {case: _fault(fit, usual_sign, least) for case, fit in fits.items()}
    return {case: fault for case, fault in faults.items() if fault}


def _fault(fit: LabelFit, usual_sign: float, least_contrast: float) -> str | None:
    if not fit.vessel_share:
        is_a_patch_of_background = 0 < fit.annotated_share < 0.5
        return None if is_a_patch_of_background else "Its label is empty. Is that right for this scan?"
    if fit.is_dense:
        agreement = (fit.contrast or 0) * usual_sign
        if agreement < 0 or (agreement == 0 and fit.vessel_share > 0.5):
            share = fit.vessel_share / fit.annotated_share
            return f"Its label looks inverted: it marks {share:.0%} of the voxels as vessel."
    if fit.contrast is None or abs(fit.contrast) >= max(_FITS * abs(fit.best_contrast), least_contrast):
        return None
    if abs(fit.best_contrast) >= _CLEAR_CONTRAST:
        return (
            f"Its label looks shifted: it fits the scan far better when moved by {fit.best_shift} voxels."
            " Check its origin, and that it belongs to this scan."
        )
    return "Its label does not lie on the scan's vessels. It may be another case's, mirrored or shifted."
