"""Choosing the threshold and the post-processing, on labels that were set aside from fitting."""

from collections.abc import Sequence
from functools import cache
from math import log
from typing import Self

import numpy as np

from vesselseg.analysis.sparse.skeleton import centreline_points
from vesselseg.geometry.grid import Box, Grid
from vesselseg.geometry.pieces import Pieces
from vesselseg.inference.predictor import Predictor
from vesselseg.inference.probabilities import collect_probabilities
from vesselseg.postprocessing.pipeline import STEPS, Postprocessing, postprocess
from vesselseg.postprocessing.segmentation import ProbabilityMap
from vesselseg.postprocessing.steps import LabelPieces
from vesselseg.preprocessing.cache import CachedCase
from vesselseg.preprocessing.targets import IGNORED, vessels_in

# Chosen on head MRA, two-photon stacks and phantoms.
_PIECE_COUNT_WEIGHT = 0.02  # the cost of being off in the number of pieces by a factor of e
# Per squared logit. A threshold far from a half suits the scan at hand, and fails on a noisier or softer one.
_THRESHOLD_COST = 0.01
_HOPELESS_DICE = 0.3
# To undo a step that a trainer starts with. It guards against errors that only other scanners bring out.
_LEAST_GAIN_TO_UNDO = 0.04
_PLAIN = Postprocessing()


class Reference:
    """A prediction for a whole case, and the label within the box that counts."""

    def __init__(self, probabilities: ProbabilityMap, codes: np.ndarray, box: Box) -> None:
        whole = vessels_in(codes)
        self.probabilities, self.box, self.counted = probabilities, box, codes != IGNORED
        self.vessels = np.ascontiguousarray(whole[box])
        self.skeleton = self._skeleton_of(self.vessels)
        self.piece_sizes = Pieces(whole).sizes

    @classmethod
    def predicted(cls, predictor: Predictor, case: CachedCase, box: Box, unseen: Sequence[Box] = ()) -> Self:
        """The `unseen` boxes are validation's, so calibration ignores them."""
        codes = np.array(case.codes)
        for other in unseen:
            codes[other] = IGNORED
        grid = Grid(case.codes.shape, np.diag([*case.info.spacing_mm, 1]))
        probabilities, _ = collect_probabilities(
            predictor.logits(np.array(case.image)), grid, predictor.classes
        )
        return cls(probabilities, codes, box)

    def score(self, settings: Postprocessing) -> float:
        """The mean of Dice and clDice, less a little for a wrong number of pieces."""
        result = postprocess(self.probabilities, settings)
        found = result.pieces.mask(result.kept)[self.box] & self.counted[self.box]
        hits = np.count_nonzero(found & self.vessels)
        dice = 2 * hits / (np.count_nonzero(found) + np.count_nonzero(self.vessels) or 1)
        if dice < _HOPELESS_DICE:  # thinning a mask of whole organs or of noise takes long
            return dice - 1
        precision, recall = self.vessels[self._skeleton_of(found)].mean(), found[self.skeleton].mean()
        centreline_dice = 2 * precision * recall / max(precision + recall, 1e-9)
        # Over the whole case: a slab holds too few pieces to count, and cuts the others up.
        count = np.count_nonzero(result.kept & result.pieces.reach(self.counted, 0))
        miscount = abs(log((count + 1) / (len(self.piece_sizes) + 1)))
        return float(dice + centreline_dice) / 2 - _PIECE_COUNT_WEIGHT * miscount

    def _skeleton_of(self, mask: np.ndarray) -> tuple[np.ndarray, ...]:
        return tuple(centreline_points(mask, self.probabilities.grid.spacing).T)


def calibrate(
    references: Sequence[Reference],
    best: Postprocessing = _PLAIN,
    *,
    one_tree_among_others: bool = False,
    least_threshold: float = 0.0,
) -> Postprocessing:
    """From the settings `best`, try each step in turn, and change it only where that measures better."""
    if not references:
        return _PLAIN
    sizes, spacing = [one.piece_sizes for one in references], references[0].probabilities.grid.spacing
    labels = LabelPieces(sizes, spacing, one_tree_among_others)

    @cache
    def score(settings: Postprocessing) -> float:
        mean = float(np.mean([reference.score(settings) for reference in references]))
        return mean - _THRESHOLD_COST * log(settings.threshold / (1 - settings.threshold)) ** 2

    guards = {name for name in STEPS if getattr(best, name) != getattr(_PLAIN, name)}
    # Specks go first as well, or they would sway the choice of all else.
    for name in ("min_piece_mm3", *STEPS):
        if score(best) >= STEPS[name].least_score and STEPS[name].is_useful(best):
            rivals = (best.model_copy(update={name: value}) for value in STEPS[name].candidates(labels))
            allowed = (rival for rival in rivals if rival.threshold >= least_threshold)
            rival = max(allowed, key=score, default=best)
            if score(rival) > score(best) + (
                _LEAST_GAIN_TO_UNDO if name in guards else STEPS[name].least_gain
            ):
                best = rival
    return best
