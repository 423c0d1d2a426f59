"""Reasons to doubt a mask: a scan unlike those that the model learned from, or a shape that is no tree."""

from collections.abc import Sequence
from math import prod
from typing import Self

import numpy as np

from vesselseg.geometry.grid import Spacing
from vesselseg.planners.plan import Record

_SAMPLES = 20_000
_AROUND = 8  # voxels from a vessel at which its surroundings are probed
_FACES = np.concatenate([np.eye(3, dtype=int), -np.eye(3, dtype=int)])
# By how many times a figure must lie below or above the training cases'. No shifted head of
# benchmarks/robustness.py and no held-out two-photon stack comes that far.
_LIMITS = {
    "volume": ("The mask holds {:.3g} mm³", 200, 30),
    "width": ("The vessels found are {:.3g} mm wide", 2.5, 2.5),
    "contrast": ("The vessels found have a contrast of {:.3g}", 3, 3),
    "noise": ("The noise is {:.3g} times the vessels' contrast", np.inf, 4),
    "spacing": ("The voxels are {:.3g} mm long", np.inf, 2.6),
}
_MOST_OF_SCAN = 0.6
_FRAGMENTS, _FRAGMENT_VOXELS = 0.5, 30
_MOST_REMOVED = 0.75


class Traits(Record):
    """Figures of one scan and its vessels. Intensities are on the scale that the network sees."""

    volume: float  # mm³
    width: float  # mm: four times the volume over the surface, which is a tube's diameter
    contrast: float  # between the vessels and their surroundings
    noise: float  # of the surroundings, as a share of the contrast
    spacing: float  # mm: the longest side of a voxel

    @classmethod
    def of(cls, volume: np.ndarray, mask: np.ndarray, spacing: Spacing) -> Self | None:
        """`volume` (channels, ...) covers what `mask` does, on any grid. None if the mask is empty."""
        voxels = np.flatnonzero(mask)
        if not len(voxels):
            return None
        rng, last = np.random.default_rng(0), np.array(mask.shape) - 1
        inside = np.column_stack(np.unravel_index(rng.choice(voxels, _SAMPLES), mask.shape))

        def outside(points: np.ndarray) -> np.ndarray:
            return mask[tuple(points.clip(0, last).T)] == 0

        def intensities(points: np.ndarray) -> np.ndarray:
            index = points.clip(0, last) * volume.shape[1:] // mask.shape
            return volume[(slice(None), *index.T)].astype(np.float32)

        # Voxel faces overstate a smooth surface by a half.
        surface = sum(outside(inside + step).mean() / np.abs(step @ spacing) for step in _FACES) / 1.5
        around = inside + rng.integers(-_AROUND, _AROUND + 1, inside.shape)
        around = around[outside(around)] if outside(around).any() else around
        contrasts = np.abs(np.median(intensities(inside), 1) - np.median(intensities(around), 1)) + 1e-3
        noises = np.abs(intensities(around) - intensities(around + 2 * _FACES[2])).mean(axis=1) + 1e-3
        return cls(
            volume=len(voxels) * prod(spacing),
            width=4 / max(surface, 1e-3 / max(spacing)),
            contrast=float(contrasts.max()),
            noise=float((noises / contrasts)[contrasts.argmax()]),
            spacing=max(spacing),
        )


class TrainingRange(Record):
    """What a model learned from: the lowest and the highest of each figure over its training cases."""

    lowest: Traits
    highest: Traits
    hounsfield: bool  # whether any scan looked like CT

    @classmethod
    def of(cls, cases: Sequence[Traits], *, hounsfield: bool) -> Self:
        lowest, highest = (
            Traits(**{name: pick(getattr(case, name) for case in cases) for name in Traits.model_fields})
            for pick in (min, max)
        )
        return cls(lowest=lowest, highest=highest, hounsfield=hounsfield)

    def doubts(self, found: Traits) -> list[str]:
        doubts = []
        for name, (sentence, below, above) in _LIMITS.items():
            value, low, high = (getattr(traits, name) for traits in (found, self.lowest, self.highest))
            if not low / below <= value <= high * above:
                doubts.append(f"{sentence.format(value)}, against {low:.3g} to {high:.3g} in training.")
        return doubts


def shape_doubts(kept: np.ndarray, scan_voxels: int, *, dropped_voxels: int = 0) -> list[str]:
    """What no vessel tree looks like, whatever the model. `kept` holds the voxel count of each piece."""
    if not kept.sum():
        return ["No vessel was found."]
    doubts = []
    if (share := kept.sum() / scan_voxels) > _MOST_OF_SCAN:
        doubts.append(f"The mask fills {share:.0%} of the scan.")
    if (share := kept[kept < _FRAGMENT_VOXELS].sum() / kept.sum()) > _FRAGMENTS:
        doubts.append(f"{share:.0%} of the mask lies in specks, not in connected vessels.")
    if (share := dropped_voxels / (dropped_voxels + kept.sum())) > _MOST_REMOVED:
        doubts.append(f"{share:.0%} of what the network found was dropped as loose pieces.")
    return doubts
