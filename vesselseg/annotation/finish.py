"""`annotate finish`: a mask for every case, with the last model's where no person has labelled."""

import logging
from pathlib import Path

import numpy as np

from vesselseg.annotation.project import Project, open_project
from vesselseg.annotation.status import warn_of_unaccepted
from vesselseg.batch import Outcome
from vesselseg.errors import InputError
from vesselseg.inference.loading import load_model
from vesselseg.io.files import PathLike
from vesselseg.io.labels import read_labels
from vesselseg.io.mask_folder import MaskFolder
from vesselseg.io.scans import Scan, read_scan
from vesselseg.io.tables import write_csv

logger = logging.getLogger(__name__)


def finish_project(project: PathLike, *, device: str = "auto") -> Outcome[Path]:
    """Write `final/<case>.nii.gz` for every case, and `final/origins.csv`. The loop can go on afterwards.

    A person's label is taken as far as it was checked. What the model adds never enters labelsTr/.
    """
    with open_project(project) as opened:
        warn_of_unaccepted(opened)
        records, final = opened.state.cases, MaskFolder(opened.folder / "final", {})
        whole = {case for case, record in records.items() if record.label and record.label.checked_share == 1}
        models = [] if whole == records.keys() else [_last_model(opened)]
        model = load_model(models[0], device=device) if models else None

        def complete(case: str) -> Scan:
            scan = read_scan(opened.scan(case))
            mask = np.zeros(scan.grid.shape, np.uint8, order="F")
            if model and case not in whole:
                prepared = model.prepare([scan], case)
                mask = model.segment(prepared, region=opened.region(case), probabilities=False).mask
            if records[case].label:
                label = read_labels(opened.label(case), labels=opened.labels, onto=scan.grid).voxels
                mask = np.where(label == opened.labels.ignore, mask, label)
            return Scan(mask, scan.grid)

        files = {case: (opened.scan(case), opened.label(case)) for case in records}
        outcome = final.fill(files, complete, inputs=models, options=None, overwrite=False, workers=2)
        for case, record in records.items():
            record.finished_from = opened.final_key(case) if case in outcome.done else None
        _write_origins(opened, list(outcome.done), final.folder / "origins.csv")
        opened.save()
        return outcome


def _last_model(project: Project) -> Path:
    if not project.round:
        raise InputError("There is no model yet. Accept a case, and run `vesselseg annotate next`.")
    if not project.model_is_current():
        logger.warning(
            "The last model has not seen the newest labels. `annotate next --count 0` trains on them."
        )
    return project.model(project.round)


def _write_origins(project: Project, cases: list[str], path: Path) -> None:
    import pandas as pd

    rows = []
    for case in cases:
        label = project.state.cases[case].label
        origin, share = (label.origin, label.checked_share) if label else ("model", 0.0)
        rows.append((case, origin, share, project.model(project.round).name if share < 1 else ""))
    write_csv(path, pd.DataFrame(rows, columns=["case", "origin", "checked_share", "rest_by_model"]))
