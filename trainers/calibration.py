"""Choosing the threshold and the post-processing, on labels that were set aside from fitting."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from math import log, prod
from typing import Any

import cc3d
import numpy as np

from vesselseg.analysis.skeleton import centreline_points
from vesselseg.geometry.grid import Box
from vesselseg.inference.model import weigh
from vesselseg.inference.postprocessing import Evidence, GapRepair, Postprocessing, postprocess
from vesselseg.inference.predictor import Predictor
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


@dataclass(frozen=True)
class Reference:
    """A prediction for a whole case, and the label within the box that counts."""

    evidence: Evidence
    box: Box
    counted: np.ndarray  # over the whole case
    vessels: np.ndarray
    skeleton: tuple[np.ndarray, ...]
    piece_sizes_mm3: np.ndarray  # of the whole label


def make_reference(evidence: Evidence, codes: np.ndarray, box: Box) -> Reference:
    whole = vessels_in(codes)
    vessels = np.ascontiguousarray(whole[box])
    sizes = np.bincount(cc3d.connected_components(whole)[whole])[1:] * prod(evidence.spacing)
    skeleton = tuple(centreline_points(vessels, evidence.spacing).T)
    return Reference(evidence, box, codes != IGNORED, vessels, skeleton, sizes)


def predict_reference(predictor: Predictor, case: CachedCase, box: Box) -> Reference:
    slabs = predictor.logits(np.array(case.image))
    evidence, _ = weigh(slabs, case.codes.shape, case.info.spacing_mm, predictor.classes)
    return make_reference(evidence, case.codes, box)


def _score(reference: Reference, settings: Postprocessing) -> float:
    """The mean of Dice and clDice, less a little for a wrong number of pieces."""
    whole = (postprocess(reference.evidence, settings)[0] > 0) & reference.counted
    found = whole[reference.box]
    hits = np.count_nonzero(found & reference.vessels)
    dice = 2 * hits / (np.count_nonzero(found) + np.count_nonzero(reference.vessels) or 1)
    if dice < _HOPELESS_DICE:  # thinning a mask of whole organs or of noise takes long
        return dice - 1
    precision = reference.vessels[tuple(centreline_points(found, reference.evidence.spacing).T)].mean()
    recall = found[reference.skeleton].mean()
    centreline_dice = 2 * precision * recall / max(precision + recall, 1e-9)
    # A slab holds too few pieces to count, and cuts the others up.
    pieces = cc3d.connected_components(whole, return_N=True)[1]
    miscount = abs(log((pieces + 1) / (len(reference.piece_sizes_mm3) + 1)))
    return float(dice + centreline_dice) / 2 - _PIECE_COUNT_WEIGHT * miscount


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
        return float(np.mean([_score(reference, settings) for reference in references]))

    for name, values in _steps(references):
        if name == "gap_repair" and score(best) < _WORTH_REPAIRING:
            continue
        rival = max((best.model_copy(update={name: value}) for value in values), key=score, default=best)
        if score(rival) > score(best) + _MARGIN:
            best = rival
    return best
