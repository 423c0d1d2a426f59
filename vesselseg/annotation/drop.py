"""`annotate drop`: taking cases out of a project."""

from collections.abc import Sequence

from vesselseg.annotation.project.folder import open_project
from vesselseg.io.files import PathLike, set_aside


def annotate_drop(project: PathLike, cases: str | Sequence[str]) -> list[str]:
    """Take cases out of a project. Their scans, labels and corrections are moved to its replaced/.

    Parameters
    ----------
    project : path
    cases : str or sequence of str
        Their names.

    Returns
    -------
    list of str
        The cases that were dropped.
    """
    with open_project(project) as opened:
        names = opened.named(cases)
        for case in names:
            final = opened.folder / "final" / f"{case}.nii.gz"
            places = (
                opened.scan,
                opened.label,
                opened.case_folder,
                opened.history,
                opened.own_mask,
                opened.brain_mask,
            )
            set_aside([*(place(case) for place in places), final], opened.folder, "is of a dropped case")
            del opened.state.cases[case]
            if not opened.in_scope():
                opened.confine("all")
            opened.save()
        return names
