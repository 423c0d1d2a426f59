"""`annotate status`: where each case stands, and how much correction each round needed."""

import logging
from dataclasses import dataclass
from typing import TYPE_CHECKING

from vesselseg.annotation.project.folder import Project, read_project
from vesselseg.annotation.project.saved import saved_files
from vesselseg.annotation.project.scan_faults import check_scans
from vesselseg.annotation.project.state import BUILT_IN, drafter_name
from vesselseg.errors import listed
from vesselseg.io.files import PathLike

if TYPE_CHECKING:
    import pandas as pd

logger = logging.getLogger(__name__)

_CASE_TYPES = {
    "case": "object",
    "cluster": "int",
    "state": "object",
    "origin": "object",
    "round": "Int64",
    "uncertainty": "float",
    "checked_share": "float",
    "correction": "float",
    "added": "Int64",
    "removed": "Int64",
}


@dataclass(frozen=True)
class Status:
    """`correction` is 1 − Dice between a draft and its accepted label; for a round, the mean of its cases."""

    cases: pd.DataFrame
    rounds: pd.DataFrame


def annotate_status(project: PathLike) -> Status:
    """Tell where each case stands. It only reads, so it also works while another command runs.

    Parameters
    ----------
    project : path

    Returns
    -------
    Status
        The tables `cases` and `rounds`. `added` and `removed` count voxels; other figures run from 0 to 1.
    """
    import pandas as pd

    opened = read_project(project)
    check_scans(opened, locked=False)
    warn_of_unused(opened, edits=False)
    rows = [_case_row(opened, case) for case in opened.state.cases]
    cases = pd.DataFrame(rows, columns=list(_CASE_TYPES)).astype(_CASE_TYPES)
    models = [
        (drafter_name(BUILT_IN), 0),
        *((one.training.trainer, len(one.labels)) for one in opened.state.rounds),
    ]
    chosen = map(opened.drafter_of, range(opened.round + 1))
    makers = [(drafter_name(number), *models[number]) for number in chosen]
    totals = cases.groupby("round").agg(
        handed_out=("case", "size"),
        accepted=("correction", "count"),
        correction=("correction", "mean"),
        added=("added", "sum"),
        removed=("removed", "sum"),
    )
    rounds = (
        pd.DataFrame(makers, columns=["model", "drafts_by", "trained_on"]).join(totals).rename_axis("round")
    )
    counts = dict.fromkeys(("handed_out", "accepted", "added", "removed"), 0)
    return Status(cases, rounds.fillna(counts).astype(dict.fromkeys(counts, int)).reset_index())


def case_state(project: Project, case: str) -> str:
    """One of: waiting, handed out, edited (saved, but not accepted since), accepted, finished, no scan."""
    record = project.state.cases[case]
    if case in project.faults:
        return "no scan"
    if saved_files(project, case):
        return "edited"
    if record.label:
        return "accepted"
    if project.is_taken(case):
        return "handed out"
    return "finished" if record.finished_from == project.final_key(case) else "waiting"


def warn_of_unused(project: Project, *, edits: bool = True) -> None:
    """Name the work that training will not see."""
    if lost := [case for case in project.labelled() if not project.label(case).exists()]:
        logger.warning("These labels are missing from labelsTr/; `accept` restores them: %s.", listed(lost))
    if edits and (edited := [case for case in project.state.cases if saved_files(project, case)]):
        logger.warning("These edits are saved but not accepted, so they are not used: %s.", listed(edited))


def _case_row(project: Project, case: str) -> dict[str, object]:
    record, state = project.state.cases[case], case_state(project, case)
    row = {"case": case, "cluster": record.cluster, "state": state, "origin": ""}
    if state == "finished":
        row["origin"] = "model"
    if record.handout and project.is_taken(case):
        row |= record.handout.model_dump(exclude={"seen", "drafted_by"})
        if record.handout.drafted_by == BUILT_IN:  # the drafts of 0.2.0 have no number, and were a filter's
            row["origin"] = drafter_name(BUILT_IN)
    return row | (record.label.model_dump() if record.label else {})
