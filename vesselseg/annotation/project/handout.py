"""Handing cases out, so that a case's folder appears whole or not at all."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from vesselseg.annotation.project.editor_files import write_editor_files
from vesselseg.annotation.project.folder import Project
from vesselseg.annotation.project.state import BUILT_IN, Handout
from vesselseg.batch import Outcome, run_cases
from vesselseg.errors import InputError
from vesselseg.io.files import copy_file
from vesselseg.io.formats.nifti import write_nifti
from vesselseg.io.scans import Scan, read_scan

if TYPE_CHECKING:
    from vesselseg.annotation.selection.uncertainty import MaskUncertainty

# From a case's name and scan: its draft, and the uncertainty of the model that made it, if that is known.
MakeDraft = Callable[[str, Scan], tuple[np.ndarray, "MaskUncertainty | None"]]


def asked_for(project: Project, cases: Sequence[str]) -> list[str]:
    """Those of the named cases that are not with a person already."""
    names = project.named(cases)
    for case in names:
        if case in project.faults:
            raise InputError(f"{case}: {project.faults[case]}")
        if project.state.cases[case].label and not project.case_folder(case).exists():
            raise InputError(
                f"{case} has a label. Correct a copy of {project.label(case)}, and accept it with --file."
            )
    return [case for case in names if not project.is_taken(case)]


def hand_out(project: Project, cases: Sequence[str], make_draft: MakeDraft) -> Outcome[Path]:
    """Gives each case's folder."""
    unfinished = project.work / "handouts"
    shutil.rmtree(unfinished, ignore_errors=True)

    def build(case: str) -> Handout:
        scan = read_scan(project.scan(case))
        draft, doubt = make_draft(case, scan)
        write_nifti(project.draft(case), draft, scan.grid)
        if project.predicted_probabilities(case).exists():
            copy_file(project.predicted_probabilities(case), project.probabilities(case))
        else:  # any that are there belong to an earlier draft
            project.probabilities(case).unlink(missing_ok=True)
        return Handout(
            round=project.round,
            origin="filter" if project.drafted_by == BUILT_IN else "model",
            drafted_by=project.drafted_by,
            uncertainty=doubt.uncertainty if doubt else None,
            seen=write_editor_files(unfinished / case, case, scan, draft, project.labels, doubt),
        )

    built = run_cases(build, cases, title="Drafting")
    for case, handout in built.done.items():
        project.state.cases[case].handout = handout
    project.save()  # first: a record without its folder counts for nothing
    for case in built.done:
        project.case_folder(case).parent.mkdir(exist_ok=True)
        (unfinished / case).rename(project.case_folder(case))
    return Outcome({case: project.case_folder(case) for case in built.done}, built.failed)
