"""From probabilities to a mask: threshold, hysteresis, gap repair and the small-piece filter."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from statistics import median_low
from typing import TYPE_CHECKING, Annotated

import cc3d
import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat

from vesselseg.geometry.grid import Spacing
from vesselseg.planners.plan import Record

if TYPE_CHECKING:
    from vesselseg.analysis.gaps import Bridge

Probability = Annotated[float, Field(gt=0, lt=1)]
CERTAIN = 255  # probabilities are held as bytes
_SPECK_VOXELS = 3  # too few to have a direction


class GapRepair(Record):
    max_gap_mm: PositiveFloat
    min_probability: Probability


class Postprocessing(Record):
    threshold: Probability = 0.5
    seed_threshold: Probability | None = None  # hysteresis: a piece must reach this somewhere
    gap_repair: GapRepair | None = None
    min_piece_mm3: NonNegativeFloat = 0.0

    def summary(self) -> str:
        steps = [
            f"threshold {self.threshold:g}",
            self.seed_threshold and f"pieces must reach {self.seed_threshold:g}",
            self.gap_repair and f"gaps up to {self.gap_repair.max_gap_mm:.3g} mm are bridged",
            self.min_piece_mm3 and f"pieces under {self.min_piece_mm3:.3g} mm³ are dropped",
        ]
        return ", ".join(step for step in steps if step)


@dataclass(frozen=True)
class Evidence:
    """Per voxel, as bytes: how the likeliest vessel class stands against the background, and which it is."""

    confidence: np.ndarray
    classes: np.ndarray | None  # counted from 1; None where the model has one class
    spacing: Spacing


def for_ensemble(members: Sequence[Postprocessing]) -> Postprocessing:
    """The median threshold, and the milder median of each other step: an ensemble leaves fewer faults."""
    repairs = [member.gap_repair for member in members]
    repairs.sort(key=lambda repair: repair.max_gap_mm if repair else 0)
    return Postprocessing(
        threshold=float(np.median([member.threshold for member in members])),
        seed_threshold=median_low(member.seed_threshold or 0 for member in members) or None,
        gap_repair=repairs[(len(repairs) - 1) // 2],
        min_piece_mm3=median_low(member.min_piece_mm3 for member in members),
    )


def postprocess(evidence: Evidence, settings: Postprocessing) -> tuple[np.ndarray, list["Bridge"]]:
    """Class indices (Z, Y, X) as bytes, and the bridges that gap repair drew into them."""
    confidence, spacing = evidence.confidence, evidence.spacing
    indices = (confidence > int(settings.threshold * CERTAIN)).view(np.uint8)
    if evidence.classes is not None:
        indices *= evidence.classes
    min_voxels = settings.min_piece_mm3 / prod(spacing)
    min_peak = int((settings.seed_threshold or 0) * CERTAIN)
    if settings.gap_repair is None:
        _drop_pieces(indices, confidence, min_voxels=min_voxels, min_peak=min_peak)
        return indices, []

    from vesselseg.analysis.gaps import draw_bridges, find_bridges

    # Only specks go first: a bridge may show a small piece to be part of a vessel.
    _drop_pieces(indices, confidence, min_voxels=max(min_voxels / 4, _SPECK_VOXELS), min_peak=min_peak)
    bridges = find_bridges(indices > 0, confidence, spacing, **settings.gap_repair.model_dump())
    indices = draw_bridges(indices, bridges, spacing)
    _drop_pieces(indices, confidence, min_voxels=min_voxels, min_peak=0)
    return indices, [bridge for bridge in bridges if indices[tuple(bridge.path[0])]]


def _drop_pieces(indices: np.ndarray, confidence: np.ndarray, *, min_voxels: float, min_peak: int) -> None:
    """Clear the 26-connected pieces that are too small or nowhere confident. Classes count together."""
    if min_voxels <= 1 and not min_peak:
        return
    mask = indices > 0
    voxels = np.flatnonzero(mask)
    pieces = cc3d.connected_components(mask).ravel()[voxels]
    sizes = np.bincount(pieces)
    seeds = np.bincount(pieces[confidence.ravel()[voxels] > min_peak], minlength=len(sizes))
    indices.put(voxels[((sizes < min_voxels) | (seeds == 0))[pieces]], 0)
