"""What the user should do next, in words and commands."""

from vesselseg.annotation.project.editor_files import (
    ITK_SNAP,
    LABEL_NAMES,
    PLACES,
    PLACES_TABLE,
    SCAN,
    SLICER,
)
from vesselseg.annotation.project.folder import Project, read_project
from vesselseg.annotation.project.scan_faults import check_scans
from vesselseg.annotation.status import case_state
from vesselseg.io.files import PathLike
from vesselseg.progress import command_line


def next_steps(project: PathLike) -> str:
    opened = read_project(project, may_be_empty=True)
    if not opened.state.cases:
        return "Next: add scans that can be read, with `vesselseg annotate start`."
    check_scans(opened, locked=False, warn=False)
    states = {case: case_state(opened, case) for case in opened.state.cases}
    is_finished = all(
        one.finished_from == opened.final_key(case)
        for case, one in opened.state.cases.items()
        if case not in opened.faults
    )
    lines = _when_finished(opened) if is_finished else []
    open_states = ("edited",) if is_finished else ("edited", "handed out")
    if at_work := [case for case, state in states.items() if state in open_states]:
        lines += _how_to_correct(opened, at_work, [case for case in at_work if states[case] == "edited"])
    if not is_finished:
        lines += _how_to_go_on(opened, "Then" if at_work else "Next")
    return "\n".join(lines)


def _annotate(action: str, project: Project, *words: str) -> str:
    return command_line("annotate", action, project.folder, *words)


def _how_to_correct(project: Project, cases: list[str], edited: list[str]) -> list[str]:
    first = cases[0]
    scan, case_folder = SCAN.format(first), project.case_folder(first)
    lines = [
        "Next: correct these drafts, and save them in place.",
        *(
            f"  {project.case_folder(case)}" + " (saved, but not accepted)" * (case in edited)
            for case in cases
        ),
        f"In 3D Slicer, drop in {scan} and {SLICER.format(first)} and use the Segment Editor.",
        f"In ITK-SNAP, open {scan}, the segmentation {ITK_SNAP.format(first)} and {LABEL_NAMES}.",
    ]
    if any((project.case_folder(case) / PLACES).exists() for case in cases):
        lines.append(f"Look first at the places in {PLACES} or {PLACES_TABLE}.")
    return [
        *lines,
        "A part of a scan is enough: save a Slicer ROI around it into the case's folder, or paint the rest",
        "with `ignore`, or add --box below. Hand each case back, changed or not:",
        _annotate("accept", project, str(case_folder) if first.startswith("-") else first),
    ]


def _how_to_go_on(project: Project, lead: str) -> list[str]:
    finish = _annotate("finish", project)
    if not project.waiting():
        if (
            len(project.trainable()) == len(project.state.cases) - len(project.faults)
            and project.model_is_current()
        ):
            return [f"{lead}, write the final masks:", finish]
        train = _annotate("next", project, "--count", "0")
        return [f"{lead}, train on all labels and write the final masks:", train, finish]
    lines = [f"{lead}, train and get the next batch:", _annotate("next", project)]
    if project.round and not project.model_is_current():
        return [
            *lines,
            "Or, once the drafts need little correction, train and let the model label the rest:",
            _annotate("next", project, "--count", "0"),
            finish,
        ]
    if project.round:
        lines += ["Or, once the drafts need little correction, let the model label the rest:", finish]
    return lines


def _when_finished(project: Project) -> list[str]:
    final = project.folder / "final"
    return [
        f"Every case has a mask in {final}; origins.csv there says who made each. To measure them:",
        command_line("measure", "-i", final, "-o", project.folder / "measurements"),
        "To train another model on the accepted labels and the unlabelled scans:",
        command_line("plan-and-preprocess", "-d", project.folder),
    ]
