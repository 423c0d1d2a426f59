"""Finding the model whose drafts need the least correction, on accepted labels that no model has seen."""

import logging
from collections.abc import Mapping
from statistics import fmean

import numpy as np

from vesselseg.annotation.drafting import load_drafter
from vesselseg.annotation.project.folder import Project
from vesselseg.annotation.project.labelling import correction
from vesselseg.annotation.project.state import BUILT_IN, Round, Slab, drafter_name
from vesselseg.errors import InputError
from vesselseg.geometry.grid import Box
from vesselseg.io.scans import read_scan

logger = logging.getLogger(__name__)

_SLAB = (0.55, 0.7)  # where it starts and ends, as shares of a label's vessel voxels
_MOST_SLABS = 6  # older ones join the training labels
_EARLIER_MODELS = 2  # that compete again, beside the one in use and the built-in one


def slab_of(vessels: np.ndarray) -> Slab | None:
    """Across the longest extent of the vessels. None if it would leave too few of them to learn from."""
    points = np.argwhere(vessels)
    if not len(points):
        return None
    axis = int(points.std(axis=0).argmax())
    start, last = np.quantile(points[:, axis], _SLAB, method="lower").tolist()
    slab = Slab(axis=axis, start=start, stop=last + 1)
    return slab if np.count_nonzero(vessels[slab.box]) <= len(points) / 2 else None


def slabs_to_keep_out(project: Project) -> dict[str, Slab]:
    """Those of the last round, and one in each label that is new. Any other label has been learnt from."""
    rounds, trainable = project.state.rounds, project.trainable()
    learnt = {case for one in rounds for case in one.labels}
    slabs = {
        case: slab for case, slab in (rounds[-1].kept_out if rounds else {}).items() if case in trainable
    }
    for case in [case for case in trainable if case not in learnt][-_MOST_SLABS:]:
        label = _label(project, case)
        if slab := slab_of((label != 0) & (label != project.labels.ignore)):
            slabs[case] = slab
    return dict(list(slabs.items())[-_MOST_SLABS:])


def compare_models(project: Project, new: Round, device: str) -> Round:
    """`new`, whose model is written, with each candidate's corrections and the choice among them."""
    number, in_use = project.round + 1, project.drafted_by
    earlier = range(max(number - _EARLIER_MODELS, 1), number)
    # Of equals the first wins, so drafts change hands only for a gain.
    candidates = dict.fromkeys([in_use, number, *earlier, BUILT_IN])
    parts = _parts_to_compare_on(project, new)
    corrections = {}
    for one in candidates:
        try:
            corrections[one] = _corrections(project, one, parts, new.labels, device)
        except InputError as error:
            if one == number:
                raise
            logger.warning("The %s model is left out of the comparison: %s", drafter_name(one), error)
    means = mean_corrections(corrections)
    best = min(means, key=means.__getitem__)
    scores = ", ".join(f"{drafter_name(one)} {means[one]:.3f}" for one in sorted(means))
    logger.info("Correction that each model's drafts need (1 - Dice): %s.", scores)
    return new.model_copy(update={"corrections": corrections, "drafted_by": best})


def mean_corrections(corrections: Mapping[int, Mapping[str, float]]) -> dict[int, float]:
    return {number: fmean(by_case.values()) for number, by_case in corrections.items()}


def _parts_to_compare_on(project: Project, new: Round) -> dict[str, Box]:
    """The slabs that hold checked voxels. With none, labels that were learnt still show a failed training."""
    parts = {
        case: slab.box
        for case, slab in new.kept_out.items()
        if (_label(project, case)[slab.box] != project.labels.ignore).any()
    }
    if not parts:
        logger.warning("No label is kept out of training yet, so the comparison flatters the trained models.")
    return parts or dict.fromkeys(list(new.labels)[-_MOST_SLABS:], (slice(None),))


def _label(project: Project, case: str) -> np.ndarray:
    return project.read(project.label(case), project.grid(case))


def _corrections(
    project: Project, number: int, parts: Mapping[str, Box], digests: Mapping[str, str], device: str
) -> dict[str, float]:
    """By case, 1 − Dice of one model within that part. What is known already is not predicted again."""
    last = project.state.rounds[-1] if project.round else None
    known = last.corrections.get(number, {}) if last else {}
    drafter, found = load_drafter(project, number, device), {}
    for case, box in parts.items():
        if last and case in known and last.labels[case] == digests[case]:
            found[case] = known[case]
            continue
        handout = project.state.cases[case].handout
        if handout and handout.drafted_by == number:
            mask = project.read(project.draft(case), project.grid(case))
        else:
            mask = drafter.mask(case, read_scan(project.scan(case)))
        label = _label(project, case)[box]
        counted = label != project.labels.ignore
        found[case] = correction(mask[box] * counted, label * counted)["correction"]
    return found
