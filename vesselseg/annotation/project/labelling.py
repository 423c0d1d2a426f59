"""Making a person's drawing a label of the dataset, while keeping every earlier one."""

import logging
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np

from vesselseg.annotation.project.folder import Project
from vesselseg.annotation.project.state import Acceptance
from vesselseg.errors import InputError
from vesselseg.geometry.grid import Grid
from vesselseg.io.files import atomic_path, copy_file
from vesselseg.io.formats.nifti import write_nifti
from vesselseg.io.mask_folder import MaskFolder
from vesselseg.io.stamps import content_digest

logger = logging.getLogger(__name__)


def refuse_model_made(path: Path, case: str) -> None:
    if MaskFolder(path.parent, {}).wrote(case, path):
        raise InputError(
            f"{path} is as `draft`, `predict` or `finish` wrote it, so it is not a person's label."
            " Have the case handed out with --case, check it, and accept it."
        )


def record_label(
    project: Project,
    case: str,
    drawn: np.ndarray,
    source: str,
    *,
    checked: np.ndarray | None = None,
    replace: bool = False,
) -> Acceptance:
    """Put `drawn` into labelsTr/, ignored outside `checked` and the case's mask.

    A label that was edited within labelsTr/ gives way only with `replace`. The caller saves the state.
    """
    record, grid, ignore = project.state.cases[case], project.grid(case), project.labels.ignore or 0
    label = drawn.astype(project.labels.dtype, order="F")
    if checked is not None:
        np.copyto(label, ignore, where=~checked)
    wanted = label.size
    if (region := project.region(case)) is not None:
        if outside := np.count_nonzero((label != 0) & (label != ignore) & ~region):
            logger.warning("%s: %d vessel voxels lie outside its mask, and are ignored.", case, outside)
        np.copyto(label, ignore, where=~region)
        wanted = int(np.count_nonzero(region))
    counted = label != ignore
    if not counted.any():
        raise InputError("All of it would be ignored. Check the region, and the segment named ignore.")
    vessels = label * counted
    if not vessels.any():
        logger.warning("%s: Its label marks no vessel.", case)
    changes: dict[str, Any] = {"origin": "imported"}
    if record.handout:
        changes = correction(project.read(project.draft(case), grid) * counted, vessels)
    record.label = Acceptance(
        source=source,
        drawn=_kept(project, case, "drawn", drawn, grid),
        region=None if checked is None else _kept(project, case, "region", checked, grid),
        checked_share=np.count_nonzero(counted) / wanted,
        digest=_publish(project, case, label, grid, replace),
        **changes,
    )
    return record.label


def correction(draft: np.ndarray, label: np.ndarray) -> dict[str, Any]:
    """What it took to turn a draft into a label. A voxel that changed its class is removed and added."""
    changed = draft != label
    added, removed = (int(np.count_nonzero(np.logical_and(changed, one))) for one in (label, draft))
    return {
        "origin": "corrected" if added + removed else "reviewed",
        "correction": (added + removed) / max(int(np.count_nonzero(draft) + np.count_nonzero(label)), 1),
        "added": added,
        "removed": removed,
    }


def _kept(project: Project, case: str, kind: str, voxels: np.ndarray, grid: Grid) -> str:
    """Files in history/ are named after their content, so none is ever replaced by another."""
    path = project.history(case) / f"{kind}_{sha256(voxels.ravel('F').data).hexdigest()[:12]}.nii.gz"
    write_nifti(path, voxels, grid)
    return path.relative_to(project.folder).as_posix()


def _publish(project: Project, case: str, label: np.ndarray, grid: Grid, replace: bool) -> str:
    """Gives the digest. The scan moves first: in imagesTr/ with no label, it is a valid unlabelled case."""
    scan, target, accepted = project.scan(case), project.label(case), project.state.cases[case].label
    scan.replace(project.folder / "imagesTr" / scan.name)
    with atomic_path(target) as partial:
        write_nifti(partial, label, grid)
        written = content_digest(partial)
        if target.exists() and (earlier := content_digest(target)) != written:
            if not (replace or (accepted and accepted.digest == earlier)):
                raise InputError(
                    f"{target} was edited in place. Name the file that counts, this or another, with --file."
                )
            kept = project.history(case) / f"label_{earlier}.nii.gz"
            copy_file(target, kept)
            logger.info("%s: Its earlier label is kept as %s.", case, kept)
    return written
