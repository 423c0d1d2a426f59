"""Choosing the threshold and the post-processing, on labels that were set aside from fitting."""

from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from math import log, prod
from typing import Any, Self

import numpy as np

from vesselseg.analysis.sparse.skeleton import centreline_points
from vesselseg.geometry.grid import Box
from vesselseg.geometry.pieces import Pieces
from vesselseg.inference.model import weigh
from vesselseg.inference.predictor import Predictor
from vesselseg.postprocessing.pipeline import Evidence, GapRepair, Postprocessing, postprocess, surviving
from vesselseg.preprocessing.cache import CachedCase
from vesselseg.preprocessing.targets import IGNORED, vessels_in

_THRESHOLDS = (0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95, 0.98)
_SEED_THRESHOLDS = (0.9, 0.98)
_PIECE_VOXELS = (10, 25, 50, 100, 140, 200)
_GAP_VOXELS = 6
_PIECE_COUNT_WEIGHT = 0.02  # the cost of being off in the number of pieces by a factor of e
_MOST_LABEL_LOST = 0.02  # the share of the labels' own volume that the piece filter may be able to remove
_HOPELESS_DICE = 0.3
_WORTH_REPAIRING = 0.6  # under this score a mask has worse faults than gaps, and countless loose ends
_MARGIN = 0.002  # a smaller gain is noise, and leaves the simpler choice


class Reference:
    """A prediction for a whole case, and the label within the box that counts."""

    def __init__(self, evidence: Evidence, codes: np.ndarray, box: Box) -> None:
        whole = vessels_in(codes)
        self.evidence, self.box, self.counted = evidence, box, codes != IGNORED
        self.vessels = np.ascontiguousarray(whole[box])
        self.skeleton = self._skeleton_of(self.vessels)
        self.piece_sizes_mm3 = Pieces(whole).sizes * prod(evidence.spacing)
        # Most candidates differ only in which pieces they keep.
        self._pieces_above = lru_cache(1)(lambda threshold: Pieces(evidence.above(threshold)))

    @classmethod
    def predicted(cls, predictor: Predictor, case: CachedCase, box: Box) -> Self:
        slabs = predictor.logits(np.array(case.image))
        evidence, _ = weigh(slabs, case.codes.shape, case.info.spacing_mm, predictor.classes)
        return cls(evidence, case.codes, box)

    def score(self, settings: Postprocessing) -> float:
        """The mean of Dice and clDice, less a little for a wrong number of pieces."""
        pieces, kept = self._postprocessed(settings)
        found = pieces.mask(kept)[self.box] & self.counted[self.box]
        hits = np.count_nonzero(found & self.vessels)
        dice = 2 * hits / (np.count_nonzero(found) + np.count_nonzero(self.vessels) or 1)
        if dice < _HOPELESS_DICE:  # thinning a mask of whole organs or of noise takes long
            return dice - 1
        precision, recall = self.vessels[self._skeleton_of(found)].mean(), found[self.skeleton].mean()
        centreline_dice = 2 * precision * recall / max(precision + recall, 1e-9)
        # Over the whole case: a slab holds too few pieces to count, and cuts the others up.
        count = np.count_nonzero(kept & pieces.reach(self.counted, 0))
        miscount = abs(log((count + 1) / (len(self.piece_sizes_mm3) + 1)))
        return float(dice + centreline_dice) / 2 - _PIECE_COUNT_WEIGHT * miscount

    def _postprocessed(self, settings: Postprocessing) -> tuple[Pieces, np.ndarray]:
        if settings.gap_repair:
            pieces = Pieces(postprocess(self.evidence, settings)[0] > 0)
            return pieces, pieces.sizes > 0
        pieces = self._pieces_above(settings.threshold)
        return pieces, surviving(pieces, self.evidence, settings)

    def _skeleton_of(self, mask: np.ndarray) -> tuple[np.ndarray, ...]:
        return tuple(centreline_points(mask, self.evidence.spacing).T)


def _steps(references: Sequence[Reference]) -> Iterator[tuple[str, Sequence[Any]]]:
    spacing = references[0].evidence.spacing
    sizes = np.concatenate([reference.piece_sizes_mm3 for reference in references])
    volumes = [voxels * prod(spacing) for voxels in _PIECE_VOXELS]
    harmless = [volume for volume in volumes if sizes[sizes < volume].sum() <= _MOST_LABEL_LOST * sizes.sum()]
    yield "min_piece_mm3", harmless
    yield "threshold", _THRESHOLDS
    yield "seed_threshold", _SEED_THRESHOLDS
    longest = _GAP_VOXELS * prod(spacing) ** (1 / 3)
    yield "gap_repair", [GapRepair(max_gap_mm=longest, min_probability=least) for least in (0.1, 0.02)]
    yield "min_piece_mm3", [0.0, *harmless]


def calibrate(references: Sequence[Reference]) -> Postprocessing:
    """Try each step in turn, and keep it only where it measures better."""
    best = Postprocessing()
    if not references:
        return best

    @cache
    def score(settings: Postprocessing) -> float:
        return float(np.mean([reference.score(settings) for reference in references]))

    for name, values in _steps(references):
        if name == "gap_repair" and score(best) < _WORTH_REPAIRING:
            continue
        rival = max((best.model_copy(update={name: value}) for value in values), key=score, default=best)
        if score(rival) > score(best) + _MARGIN:
            best = rival
    return best
