"""`annotate next`: learn from the accepted labels, and hand out the cases that teach most."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from vesselseg.annotation.project.folder import Project, open_project
from vesselseg.annotation.project.handout import asked_for, hand_out
from vesselseg.annotation.project.intake import cohort_of
from vesselseg.annotation.project.scan_faults import check_scans
from vesselseg.annotation.project.state import Training, drafter_name
from vesselseg.annotation.selection.uncertainty import MaskUncertainty
from vesselseg.annotation.status import warn_of_unused
from vesselseg.batch import Outcome, run_cases
from vesselseg.errors import InputError
from vesselseg.io.files import PathLike, write_json
from vesselseg.io.formats.nifti import write_nifti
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
    init: PathLike | None = None,
    from_scratch: bool = False,
    device: str = "auto",
) -> Outcome[Path]:
    """Train on the accepted labels, and hand out drafts of the next cases.

    The drafts come from the model that does best on labels kept out of training: the new one, an earlier one,
    or the built-in one.
    With no new label and no training option, nothing is trained and the round's batch is only filled up.

    Parameters
    ----------
    project : path
    count : int
        How many cases to hand out. 0 only trains.
    cases : sequence of str
        Hand out these cases instead.
    cluster : int or "all", optional
        From now on, hand out from this cluster only.
    candidates : int
        How many waiting scans to predict and choose from.
    trainer : str, optional
        A name from `vesselseg list`; by default UNetTrainer.
    steps, minutes, seed, settings : optional
        As for `train`, for this round only.
    init : "none", "built-in" or a model's path, optional
        The first weights, with "none" for random ones. By default the project's best model is fine-tuned, or
        else the built-in one.
    from_scratch : bool
        The same as `init="none"`.
    device : str
        "auto", "cpu", "cuda", "cuda:N" or "mps".

    Returns
    -------
    Outcome
        `done` has the folder of each new draft, and `failed` the reason for each case that got none.
    """
    options: dict[str, Any] = {"trainer": trainer, "steps": steps, "minutes": minutes, "seed": seed}
    options |= {"settings": dict(settings or {}) or None, "from_scratch": from_scratch or None}
    if from_scratch and init not in (None, "none"):
        raise InputError("Give either --from-scratch or --init.")
    options["init"] = init and str(init)
    given = {name: value for name, value in options.items() if value is not None}
    training = validate(Training, given, "The training options") if given else None
    with open_project(project) as opened:
        check_scans(opened)
        opened.confine(cluster)
        named = asked_for(opened, cases)
        warn_of_unused(opened)
        if not opened.trainable():
            raise InputError(
                "No label can be trained on. Correct a draft, and run `vesselseg annotate accept`."
            )
        if opened.model_is_current() and training in (None, opened.state.rounds[-1].training):
            logger.info("No label is new, so nothing is trained.")
        else:
            from vesselseg.annotation.learning import train_round

            train_round(opened, training or Training(), device)
        logger.info("The drafts come from the %s model.", drafter_name(opened.drafted_by))

        missing, cohort = count - len(opened.batch()), cohort_of(opened)
        if cases or missing <= 0:
            shortlist = named
        else:
            shortlist = cohort.shortlist(opened.waiting(), max(candidates, missing), seed=opened.round)
        doubts = _predict(opened, shortlist, device) if shortlist else Outcome()
        uncertainty = {case: doubt.uncertainty for case, doubt in doubts.done.items()}
        chosen = list(uncertainty) if cases else cohort.most_instructive(uncertainty, missing)

        def draft(case: str, scan: Scan) -> tuple[np.ndarray, MaskUncertainty]:
            return opened.read(opened.prediction(case), scan.grid), doubts.done[case]

        outcome = hand_out(opened, chosen, draft)
        return Outcome(outcome.done, doubts.failed | outcome.failed)


def _predict(project: Project, cases: Sequence[str], device: str) -> Outcome[MaskUncertainty]:
    """Predictions are kept until the next training, so a stopped command repeats none."""
    from vesselseg.annotation.drafting import load_drafter

    drafter = load_drafter(project, project.drafted_by, device)

    def predict(case: str) -> MaskUncertainty:
        if not (project.prediction(case).exists() and project.prediction(case, ".json").exists()):
            scan = read_scan(project.scan(case))
            mask, doubt = drafter.draft(case, scan)
            write_nifti(
                project.prediction(case), mask, scan.grid
            )  # named only now that any brain mask is made
            write_json(project.prediction(case, ".json"), doubt.model_dump())
        return read_json(project.prediction(case, ".json"), MaskUncertainty)

    return run_cases(predict, cases, title="Segmenting", workers=2)
