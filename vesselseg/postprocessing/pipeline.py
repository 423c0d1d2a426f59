"""From probabilities to a mask: threshold, hysteresis, gap repair and the small-piece filter."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from statistics import median_low
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat

from vesselseg.geometry.grid import Spacing
from vesselseg.geometry.pieces import Pieces
from vesselseg.planners.plan import Record

if TYPE_CHECKING:
    from vesselseg.analysis.gaps.bridges import Bridge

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

    def above(self, threshold: float) -> np.ndarray:
        return self.confidence > int(threshold * CERTAIN)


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
    mask = evidence.above(settings.threshold)
    if settings.gap_repair is None:
        return _indices(_filtered(mask, evidence, settings), evidence), []

    from vesselseg.analysis.gaps.bridges import draw_bridges, find_bridges

    # Only specks go first: a bridge may show a small piece to be part of a vessel.
    speck = max(settings.min_piece_mm3 / 4, _SPECK_VOXELS * prod(evidence.spacing))
    mask = _filtered(mask, evidence, settings.model_copy(update={"min_piece_mm3": speck}))
    bridges = find_bridges(mask, evidence.confidence, evidence.spacing, **settings.gap_repair.model_dump())
    indices = draw_bridges(_indices(mask, evidence), bridges, evidence.spacing)
    indices *= _filtered(indices > 0, evidence, Postprocessing(min_piece_mm3=settings.min_piece_mm3))
    return indices, [bridge for bridge in bridges if indices[tuple(bridge.path[0])]]


def surviving(pieces: Pieces, evidence: Evidence, settings: Postprocessing) -> np.ndarray:
    """Which pieces are large enough, and somewhere confident. Classes count together."""
    kept = pieces.sizes >= settings.min_piece_mm3 / prod(evidence.spacing) - 1e-6
    if settings.seed_threshold:
        kept &= pieces.reach(evidence.confidence, int(settings.seed_threshold * CERTAIN))
    return kept


def _filtered(mask: np.ndarray, evidence: Evidence, settings: Postprocessing) -> np.ndarray:
    if not (settings.min_piece_mm3 or settings.seed_threshold):
        return mask
    pieces = Pieces(mask)
    return pieces.mask(surviving(pieces, evidence, settings))


def _indices(mask: np.ndarray, evidence: Evidence) -> np.ndarray:
    return mask.view(np.uint8) if evidence.classes is None else mask * evidence.classes
