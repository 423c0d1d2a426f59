"""`annotate accept`: a person hands cases back."""

import logging
from collections.abc import Sequence
from functools import reduce
from pathlib import Path

import numpy as np

from vesselseg.annotation.project.checked import inside_box, inside_roi, read_rois
from vesselseg.annotation.project.editor_files import editor_grid, read_drawing
from vesselseg.annotation.project.folder import Project, open_project
from vesselseg.annotation.project.labelling import record_label, refuse_model_made
from vesselseg.annotation.project.saved import (
    files_below,
    name_in_case_folder,
    refuse_misplaced,
    refuse_other_cases_file,
    saved_files,
)
from vesselseg.annotation.project.scan_faults import check_scans
from vesselseg.annotation.project.state import Acceptance
from vesselseg.batch import Outcome, run_cases
from vesselseg.errors import InputError
from vesselseg.geometry.grid import Grid
from vesselseg.io.files import PathLike
from vesselseg.io.labels import read_mask

logger = logging.getLogger(__name__)


def annotate_accept(
    project: PathLike,
    cases: str | Sequence[str],
    *,
    file: PathLike | None = None,
    boxes: Sequence[Sequence[int]] = (),
    regions: Sequence[PathLike] = (),
    whole: bool = False,
) -> Outcome[Acceptance]:
    """Make labels of what is saved in these cases' folders, changed or not.

    If only a part was checked, the rest is ignored in training. A second accept keeps the earlier part.

    Parameters
    ----------
    project : path
    cases : str or sequence of str
        Their names, or their folders.
    file : path, optional
        The label of a single case, wherever it lies. By default, the one file that differs from the draft.
    boxes : sequence of (i, j, k, i, j, k)
        The checked parts, each by two opposite corner voxels, counted from 0 and both included.
    regions : sequence of paths
        The checked parts, as Slicer ROI files or masks. An ROI in the case's folder counts too.
    whole : bool
        The whole scan was checked, whatever parts were named earlier.

    Returns
    -------
    Outcome
        `done` has each label's `origin`, `checked_share` (0 to 1), `correction` (1 − Dice with the draft) and
        the voxels `added` and `removed`. `failed` has the reason for each refused case.
    """
    if whole and (boxes or regions):
        raise InputError("Give either --whole, or the boxes and regions that were checked.")
    region_files = [Path(region) for region in regions]
    with open_project(project) as opened:
        names = opened.named(cases)
        if len(names) > 1 and (file or boxes or regions):
            raise InputError("A file, box or region belongs to one case. Accept the cases one at a time.")

        check_scans(opened, warn=False)

        def accept(case: str) -> Acceptance:
            if case in opened.faults:
                raise InputError(opened.faults[case])
            record, grid = opened.state.cases[case], opened.grid(case)
            saved = saved_files(opened, case)  # before reading, so that a later save is noticed
            if file is None:
                drawings = [path for path in saved if not any(map(path.samefile, region_files))]
                source, drawn = corrected_drawing(opened, case, drawings, grid)
            else:
                source, drawn = Path(file).name, read_drawing(Path(file), grid, opened.labels)
                refuse_model_made(Path(file), case)
            checked = None if whole else _checked(opened, case, boxes, region_files, grid)
            acceptance = record_label(opened, case, drawn, source, checked=checked, replace=bool(file))
            if record.handout:
                record.handout.seen |= {
                    name_in_case_folder(opened, case, path): digest for path, digest in saved.items()
                }
            opened.save()
            return acceptance

        return run_cases(accept, names, title="Accepting", workers=1)


def corrected_drawing(project: Project, case: str, saved: list[Path], grid: Grid) -> tuple[str, np.ndarray]:
    """The name and voxels of the one file that differs from the draft; else those of the draft."""
    record, files = (
        project.state.cases[case],
        {name_in_case_folder(project, case, path): path for path in saved},
    )
    if record.label and not (record.handout and saved):
        if project.case_folder(case).is_dir():
            refuse_misplaced(project, case)
        return record.label.source, project.read(project.folder / record.label.drawn, grid)
    if not (record.handout and project.case_folder(case).is_dir()):
        raise InputError(
            "It is not handed out. Ask `start` or `next` for it with --case, or give its label with --file."
        )
    if record.label:  # the accepted edits must not be dropped for a file that lacks them
        files.setdefault(record.label.source, project.folder / record.label.drawn)
    draft = project.read(project.draft(case), grid)
    edited: dict[str, np.ndarray] = {}
    for name, path in files.items():
        refuse_other_cases_file(project, case, path)
        if path.suffix.lower() == ".mrb":
            raise InputError(
                f"{path} is a Slicer bundle, which may hold the correction. Unzip it there and move the"
                " bundle away, or save the segmentation as .seg.nrrd and name that with --file."
            )
        try:
            voxels = read_drawing(path, grid, project.labels)
        except InputError as error:
            raise InputError(
                f"{error} Nothing is accepted. Save it again, or name the right file with --file."
            ) from None
        if not any(np.array_equal(voxels, other) for other in (draft, *edited.values())):
            edited[name] = voxels
    if len(edited) > 1:
        raise InputError(
            f"{' and '.join(edited)} were both edited, and differ. Bring all corrections into one of them,"
            f" and name it: --file {project.case_folder(case) / next(iter(edited))}, for example."
        )
    if not edited:
        refuse_misplaced(project, case)
    return next(iter(edited.items()), (project.draft(case).name, draft))


def _checked(
    project: Project, case: str, boxes: Sequence[Sequence[int]], regions: list[Path], grid: Grid
) -> np.ndarray | None:
    parts = [inside_box(box, grid) for box in boxes]
    markups = [path for path in files_below(project.case_folder(case)) if path.name.endswith(".mrk.json")]
    for path in dict.fromkeys([*regions, *markups]):
        if path.suffix.lower() != ".json":
            parts.append(read_drawing(path, grid, None) != 0)
        elif rois := read_rois(path):
            logger.info("%s: The ROI in %s is taken as checked.", case, path)
            parts += [inside_roi(roi, editor_grid(grid)) for roi in rois]
        elif path in regions:
            raise InputError(f"{path} holds no ROI. In Slicer's Markups module, create an ROI and save it.")
    if parts:
        return reduce(np.logical_or, parts)
    earlier = project.state.cases[case].label
    if earlier and earlier.region:
        logger.info("%s: The checked region stays as it was. --whole drops it.", case)
        return read_mask(project.folder / earlier.region, grid)
    return None
