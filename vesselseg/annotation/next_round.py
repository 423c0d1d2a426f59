"""`annotate next`: learn from the accepted labels, and hand out the cases that teach most."""

import logging
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from vesselseg.annotation.doubt import Doubt, find_doubt
from vesselseg.annotation.handout import asked_for, hand_out
from vesselseg.annotation.intake import cohort_of
from vesselseg.annotation.learning import train_round
from vesselseg.annotation.project import Project, open_project
from vesselseg.annotation.state import Training
from vesselseg.annotation.status import warn_of_unaccepted
from vesselseg.batch import Outcome, run_cases
from vesselseg.errors import InputError
from vesselseg.inference.loading import load_model
from vesselseg.io.files import PathLike, write_json
from vesselseg.io.json_files import read_json
from vesselseg.io.labels import read_labels
from vesselseg.io.scans import Scan, read_scan

logger = logging.getLogger(__name__)


def next_round(
    project: PathLike,
    *,
    count: int = 3,
    cases: Sequence[str] = (),
    cluster: int | str | None = None,
    candidates: int = 20,
    training: Training | None = None,
    device: str = "auto",
) -> Outcome[Path]:
    """Train on the accepted labels and hand out model drafts. Gives the folder of each new draft.

    Of the waiting cases, `candidates` are predicted and `count` are chosen, unless `cases` names them. With
    no new label and no other `training`, nothing is trained, and the round's batch is only filled up.
    """
    with open_project(project) as opened:
        opened.confine(cluster)
        named = asked_for(opened, cases)
        warn_of_unaccepted(opened)
        if not opened.labelled():
            raise InputError("No case is accepted yet. Correct a draft, and run `vesselseg annotate accept`.")
        if opened.model_is_current() and training in (None, opened.state.rounds[-1].training):
            logger.info("No label is new, so the model of round %d stays.", opened.round)
        else:
            shutil.rmtree(opened.work / "predictions", ignore_errors=True)
            train_round(opened, training or Training(), device)

        missing, cohort = count - len(opened.batch()), cohort_of(opened)
        if cases or missing <= 0:
            shortlist = named
        else:
            shortlist = cohort.shortlist(opened.waiting(), max(candidates, missing), seed=opened.round)
        doubts = _predict(opened, shortlist, device)
        uncertainty = {case: doubt.uncertainty for case, doubt in doubts.done.items()}
        chosen = list(uncertainty) if cases else cohort.most_instructive(uncertainty, missing)

        def draft(case: str, scan: Scan) -> tuple[np.ndarray, Doubt]:
            return read_labels(_files(opened, case)[0], onto=scan.grid).voxels, doubts.done[case]

        outcome = hand_out(opened, chosen, draft)
        return Outcome(outcome.done, doubts.failed | outcome.failed)


def _files(project: Project, case: str) -> tuple[Path, Path]:
    folder = project.work / "predictions"
    return folder / f"{case}.nii.gz", folder / f"{case}.json"


def _predict(project: Project, cases: Sequence[str], device: str) -> Outcome[Doubt]:
    """Predictions are kept until the next training, so a stopped command repeats none."""
    model = load_model(project.model(project.round), device=device)

    def predict(case: str) -> Doubt:
        mask_file, doubt_file = _files(project, case)
        if not (mask_file.exists() and doubt_file.exists()):
            prepared = model.prepare([read_scan(project.scan(case))], case)
            found = model.segment(prepared, region=project.region(case), probabilities=True)
            threshold = model.postprocessing.threshold
            doubt = find_doubt(found.mask, np.asarray(found.probabilities), threshold, found.grid)
            found.save(mask_file)
            write_json(doubt_file, doubt.model_dump())
        return read_json(doubt_file, Doubt)

    return run_cases(predict, cases, title="predicting", workers=2)
