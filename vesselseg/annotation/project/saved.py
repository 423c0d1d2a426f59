"""What a person saved for a case, in whatever format and wherever the editor put it."""

import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from vesselseg.annotation.project.editor_files import ITK_SNAP, SCAN, SLICER
from vesselseg.annotation.project.folder import Project
from vesselseg.errors import InputError
from vesselseg.io.cases import volumes_in
from vesselseg.io.scans import read_scan
from vesselseg.io.stamps import content_digest

# Notes, pictures, settings and surfaces. Any other file may hold a correction.
_NO_DRAWING = re.compile(
    r".*\.(txt|md|csv|tsv|xlsx|docx|pdf|log|html|json|xml|ini|db|png|jpe?g|mrml|itksnap|ctbl|label|vp|fcsv)",
    re.IGNORECASE | re.DOTALL,
)
_HALF_OF_A_PAIR = re.compile(r"(\.seg)?\.(mhd|nhdr|hdr|img|z?raw)(\.gz)?$", re.IGNORECASE)


def files_below(folder: Path) -> list[Path]:
    """All but hidden files, in subfolders too."""
    found = (path for path in folder.rglob("[!.]*") if path.is_file())
    return sorted(path for path in found if "/." not in f"/{path.relative_to(folder).as_posix()}")


def name_in_case_folder(project: Project, case: str, path: Path) -> str:
    return path.relative_to(project.case_folder(case)).as_posix()


def saved_files(project: Project, case: str) -> dict[Path, str]:
    """With its digest, each file that may be a drawing and was saved since the hand-out or last accept."""
    handout, case_folder = project.state.cases[case].handout, project.case_folder(case)
    if not (handout and case_folder.is_dir()):
        return {}
    digests = {path: content_digest(path) for path in _drawings(files_below(case_folder), case)}
    return {
        path: digest
        for path, digest in digests.items()
        if handout.seen.get(name_in_case_folder(project, case, path)) != digest
    }


def _drawings(files: Iterable[Path], case: str) -> list[Path]:
    """Without copies of the scan, and with one file for a format that has two."""
    files = [path for path in files if not _NO_DRAWING.fullmatch(path.name)]
    stems = {path: stem for folder in {path.parent for path in files} for stem, path in volumes_in(folder)}
    scan = SCAN.format(case).removesuffix(".nii.gz")

    def pair(path: Path) -> str | None:
        return _HALF_OF_A_PAIR.sub("", str(path)) if _HALF_OF_A_PAIR.search(path.name) else None

    read = set(map(pair, stems)) - {None}
    return [path for path in files if stems.get(path) != scan and (path in stems or pair(path) not in read)]


def refuse_other_cases_file(project: Project, case: str, path: Path) -> None:
    for other in project.state.cases.keys() - {case}:
        if path.name in (SLICER.format(other), ITK_SNAP.format(other)):
            raise InputError(
                f"{path} is named as the draft of {other}. Move it there, or name it with --file."
            )


def refuse_misplaced(project: Project, case: str) -> None:
    """Before a draft counts as unchanged, look where else its correction may have been saved."""
    case_folder, cases = project.case_folder(case), project.state.cases
    keep = f"If the draft needs no change, give --file {case_folder / ITK_SNAP.format(case)}."
    beside = [
        path
        for folder in (case_folder.parent, project.folder)
        for path in folder.glob("[!.]*")
        if path.is_file()
    ]
    used = {record.label.source for record in cases.values() if record.label}
    for path in _drawings(beside, case):
        named = [name for name in cases if re.search(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", path.name)]
        if path.name not in used and (case in named or not named):
            raise InputError(f"{path} may be its correction. If so, move it into {case_folder}. {keep}")
    copy = case_folder / SCAN.format(case)
    if copy.exists() and not np.array_equal(read_scan(copy).voxels, read_scan(project.scan(case)).voxels):
        raise InputError(f"{copy} was saved over. If it is the correction, name it with --file. {keep}")
