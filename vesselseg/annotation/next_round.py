"""`annotate next`: learn from the accepted labels, and hand out the cases that teach most."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from vesselseg.annotation.project.folder import Project, open_project
from vesselseg.annotation.project.handout import asked_for, hand_out
from vesselseg.annotation.project.intake import cohort_of
from vesselseg.annotation.project.state import Training
from vesselseg.annotation.selection.doubt import Doubt, find_doubt
from vesselseg.annotation.status import warn_of_unaccepted
from vesselseg.batch import Outcome, run_cases
from vesselseg.errors import InputError
from vesselseg.io.files import PathLike, write_json
from vesselseg.io.json_files import read_json, validate
from vesselseg.io.scans import Scan, read_scan

logger = logging.getLogger(__name__)


def annotate_next(
    project: PathLike,
    *,
    count: int = 3,
    cases: Sequence[str] = (),
    cluster: int | str | None = None,
    candidates: int = 20,
    trainer: str | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    from_scratch: bool = False,
    device: str = "auto",
) -> Outcome[Path]:
    """Train on the accepted labels and hand out model drafts. Gives the folder of each new draft.

    Of the waiting cases, `candidates` are predicted and `count` are chosen, unless `cases` names them.
    `trainer` (by default HessNetTrainer) to `settings` are those of `train`, for this round only. With no new
    label and no other such option, nothing is trained, and the round's batch is only filled up.
    """
    options: dict[str, Any] = {"trainer": trainer, "steps": steps, "minutes": minutes, "seed": seed}
    options |= {"settings": dict(settings or {}) or None, "from_scratch": from_scratch or None}
    given = {name: value for name, value in options.items() if value is not None}
    training = validate(Training, given, "The training options") if given else None
    with open_project(project) as opened:
        opened.confine(cluster)
        named = asked_for(opened, cases)
        warn_of_unaccepted(opened)
        if not opened.labelled():
            raise InputError("No case is accepted yet. Correct a draft, and run `vesselseg annotate accept`.")
        if opened.model_is_current() and training in (None, opened.state.rounds[-1].training):
            logger.info("No label is new, so the model of round %d stays.", opened.round)
        else:
            from vesselseg.annotation.learning import train_round

            train_round(opened, training or Training(), device)

        missing, cohort = count - len(opened.batch()), cohort_of(opened)
        if cases or missing <= 0:
            shortlist = named
        else:
            shortlist = cohort.shortlist(opened.waiting(), max(candidates, missing), seed=opened.round)
        doubts = _predict(opened, shortlist, device) if shortlist else Outcome()
        uncertainty = {case: doubt.uncertainty for case, doubt in doubts.done.items()}
        chosen = list(uncertainty) if cases else cohort.most_instructive(uncertainty, missing)

        def draft(case: str, scan: Scan) -> tuple[np.ndarray, Doubt]:
            return opened.read(opened.prediction(case), scan.grid), doubts.done[case]

        outcome = hand_out(opened, chosen, draft)
        return Outcome(outcome.done, doubts.failed | outcome.failed)


def _predict(project: Project, cases: Sequence[str], device: str) -> Outcome[Doubt]:
    """Predictions are kept until the next training, so a stopped command repeats none."""
    from vesselseg.inference.loading import load_model

    model = load_model(project.model(project.round), device=device)

    def predict(case: str) -> Doubt:
        if not (project.prediction(case).exists() and project.prediction(case, ".json").exists()):
            scan = read_scan(project.scan(case))
            region, prepared = project.region(case, scan), model.prepare([scan], case)
            found = model.segment(prepared, region=region, probabilities=True)
            for warning in found.warnings:
                logger.warning("%s: %s", case, warning)
            threshold = model.postprocessing.threshold
            doubt = find_doubt(found.mask, np.asarray(found.probabilities), threshold, found.grid)
            found.save(project.prediction(case))  # named only now that any brain mask is made
            write_json(project.prediction(case, ".json"), doubt.model_dump())
        return read_json(project.prediction(case, ".json"), Doubt)

    return run_cases(predict, cases, title="Segmenting", workers=2)
