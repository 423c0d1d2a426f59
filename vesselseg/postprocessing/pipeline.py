"""A model's post-processing. A new step is a class in `steps` and a field here."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from vesselseg.geometry.pieces import Pieces
from vesselseg.planners.plan import Record
from vesselseg.postprocessing import steps
from vesselseg.postprocessing.segmentation import ProbabilityMap, Segmentation
from vesselseg.postprocessing.steps import GapRepair, Probability, Step


class Postprocessing(Record):
    """The setting of each step, in the order in which they run."""

    threshold: Annotated[Probability, steps.Threshold()] = 0.5
    seed_threshold: Annotated[Probability | None, steps.Hysteresis()] = None
    max_confidence_drop: Annotated[Probability | None, steps.DoubtfulPieces()] = None
    gap_repair: Annotated[GapRepair | None, steps.Bridging()] = None
    min_piece_mm3: Annotated[NonNegativeFloat, steps.SmallPieces()] = 0.0
    min_cut_piece_mm3: Annotated[PositiveFloat | None, steps.CutPieces()] = None
    largest_trees: Annotated[PositiveInt | None, steps.LargestTrees()] = None
    seed_points: Annotated[tuple[tuple[float, float, float], ...], steps.SeedPoints()] = ()
    keep_largest: Annotated[PositiveInt | None, steps.LargestPieces()] = None

    def summary(self) -> str:
        return ", ".join(STEPS[name].describe(setting) for name, setting in self if setting)


STEPS: dict[str, Step] = {name: field.metadata[-1] for name, field in Postprocessing.model_fields.items()}


def for_ensemble(members: Sequence[Postprocessing]) -> Postprocessing:
    return Postprocessing(
        **{name: step.for_ensemble([getattr(one, name) for one in members]) for name, step in STEPS.items()}
    )


def postprocess(probabilities: ProbabilityMap, settings: Postprocessing) -> Segmentation:
    found = Segmentation(probabilities, Pieces(np.zeros((1, 1, 1), bool)), np.zeros(0, bool), None)
    for name, setting in settings:
        if setting:
            found = STEPS[name].apply(found, setting, settings)
    return found
