"""`annotate finish`: a mask for every case, with the best model's where no person has labelled."""

import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np

from vesselseg.annotation.project.folder import Project, open_project
from vesselseg.annotation.project.scan_faults import check_scans
from vesselseg.annotation.project.state import BUILT_IN, drafter_name
from vesselseg.annotation.status import warn_of_unused
from vesselseg.batch import Outcome
from vesselseg.errors import InputError
from vesselseg.io.files import PathLike
from vesselseg.io.mask_folder import CaseResult, MaskFolder
from vesselseg.io.model_paths import BUILT_IN_MODEL
from vesselseg.io.scans import Scan, read_scan
from vesselseg.io.tables import write_csv

logger = logging.getLogger(__name__)


def annotate_finish(project: PathLike, *, device: str = "auto") -> Outcome[Path]:
    """Write `final/<case>.nii.gz` for every case, and `final/origins.csv`. The loop can go on afterwards.

    A person's label is taken as far as it was checked. What the model adds never enters labelsTr/.

    Parameters
    ----------
    project : path
    device : str
        "auto", "cpu", "cuda", "cuda:N" or "mps".

    Returns
    -------
    Outcome
        `done` has each mask's path, and `failed` the reason for each case that has none.
    """
    with open_project(project) as opened:
        check_scans(opened, warn=False)
        warn_of_unused(opened)
        records = {case: record for case, record in opened.state.cases.items() if case not in opened.faults}
        final = MaskFolder(opened.folder / "final", {})
        whole = {case for case, record in records.items() if record.label and record.label.checked_share == 1}
        models = [] if whole == records.keys() else [_best_model(opened)]
        predict = _predictor(opened, device) if models else None

        def complete(case: str) -> CaseResult:
            grid = opened.grid(case)
            mask = np.asarray(predict(case) if predict and case not in whole else np.uint8(0))
            if records[case].label:
                label = opened.read(opened.label(case), grid)
                mask = np.where(label == opened.labels.ignore, mask, label)
            return CaseResult(Scan(mask, grid), warnings=[] if mask.any() else ["No vessel was found."])

        outcome = final.fill(
            {case: [opened.scan(case)] for case in records},
            complete,
            inputs=models,
            case_inputs={case: [opened.label(case)] for case in records},
            options=None,
            overwrite=False,
            workers=2,
        )
        for case, record in records.items():
            record.finished_from = opened.final_key(case) if case in outcome.done else None
        if outcome.done:
            _write_origins(opened, list(outcome.done), final.folder / "origins.csv")
        opened.save()
        return Outcome(outcome.done, opened.faults | outcome.failed)


def _predictor(project: Project, device: str) -> Callable[[str], np.ndarray]:
    """From a case to the best model's mask, which `next` may have made already."""
    from vesselseg.annotation.drafting import load_drafter

    drafter = load_drafter(project, project.drafted_by, device)

    def predict(case: str) -> np.ndarray:
        if project.prediction(case).exists():
            return project.read(project.prediction(case), project.grid(case))
        return drafter.mask(case, read_scan(project.scan(case)))

    return predict


def _best_model(project: Project) -> Path:
    if not project.round:
        raise InputError("There is no model yet. Accept a case, and run `vesselseg annotate next`.")
    if not project.model_is_current():
        logger.warning("No model has seen the newest labels. `annotate next --count 0` trains on them.")
    logger.info("What is not labelled comes from the %s model.", drafter_name(project.drafted_by))
    return BUILT_IN_MODEL if project.drafted_by == BUILT_IN else project.model(project.drafted_by)


def _write_origins(project: Project, cases: list[str], path: Path) -> None:
    import pandas as pd

    number, rows = project.drafted_by, []
    model = drafter_name(number) if number == BUILT_IN else project.model(number).name
    for case in cases:
        label = project.state.cases[case].label
        origin, share = (label.origin, label.checked_share) if label else ("model", 0.0)
        rows.append((case, origin, share, model if share < 1 else ""))
    write_csv(path, pd.DataFrame(rows, columns=["case", "origin", "checked_share", "rest_by_model"]))
