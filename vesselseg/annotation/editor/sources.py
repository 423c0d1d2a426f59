"""Where the editor's cases come from and go to: an annotation project, or any scans and masks."""

import csv
import logging
import os
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import nibabel
import numpy as np
from nibabel.filebasedimages import ImageFileError

from vesselseg.analysis.measurements.classes import declared_labels
from vesselseg.annotation.accept import annotate_accept, corrected_drawing
from vesselseg.annotation.editor.places import Place
from vesselseg.annotation.project.checked import read_rois
from vesselseg.annotation.project.editor_files import PLACES_TABLE, SLICER, editor_grid
from vesselseg.annotation.project.folder import read_project
from vesselseg.annotation.project.saved import files_below, saved_files
from vesselseg.annotation.project.scan_faults import check_scans
from vesselseg.annotation.status import case_state
from vesselseg.classical.regions import Regions
from vesselseg.datasets.finding import Sources
from vesselseg.errors import InputError, listed
from vesselseg.geometry.grid import Grid
from vesselseg.io.cases import refuse_overwriting
from vesselseg.io.classes import Labels
from vesselseg.io.files import PathLike, printable, write_text
from vesselseg.io.formats.registry import split_ending
from vesselseg.io.labels import count_classes, read_labels
from vesselseg.io.scans import as_scan, read_scan
from vesselseg.io.stamps import content_digest
from vesselseg.report.pairing import pair_cases

logger = logging.getLogger(__name__)

EDITED = "edited"  # the folder, beside the masks, for their corrected copies
_RECORDS = ".editor"
# `accept` refuses a case whose folder holds a file that it cannot read, and shows this name.
_UNWRITTEN = "EDITS NOT YET WRITTEN - run vesselseg annotate edit"


class Arrays(NamedTuple):
    """All (i, j, k), on the scan's grid."""

    scan: np.ndarray
    mask: np.ndarray
    probability: np.ndarray | None
    region: np.ndarray | None


@dataclass(frozen=True, eq=False)
class Case:
    """What else is known of a case. Its places lie on the scan's `grid`."""

    grid: Grid
    labels: Labels
    target: Path  # the file that corrections are saved to
    target_grid: Grid
    regions_file: Path  # for the checked boxes
    unwritten_mark: Path  # a file that is there for as long as the target lacks some edits
    uncertain: Sequence[Place] = ()
    has_checked_region: bool = False  # from another program, or from an earlier accept
    notice: str = ""
    modality: str | None = None


class Source(Protocol):
    names: list[str]
    accepts_parts: bool  # whether a checked region can be accepted alone

    def state(self, name: str) -> str:
        """One of "to do", "edited" and "accepted"."""

    def history_folder(self, name: str) -> Path: ...

    def watched(self, name: str) -> list[Path]:
        """The files in which another program may save corrections."""

    def read(self, name: str) -> tuple[Case, Arrays]: ...

    def accept(self, name: str, case: Case, *, whole: bool) -> None: ...


class ProjectSource:
    """The cases in to_correct/. Corrections take the files and the `accept` that 3D Slicer's take."""

    accepts_parts = True

    def __init__(self, folder: PathLike, cases: str | Sequence[str] = ()) -> None:
        project = read_project(folder)
        check_scans(project, locked=False)
        self._folder = project.folder
        handed_out = [
            name
            for name, one in project.state.cases.items()
            if one.handout and project.case_folder(name).is_dir()
        ]
        self.names = [name for name in project.named(cases) or handed_out if name not in project.faults]
        if lacking := [name for name in self.names if name not in handed_out]:
            raise InputError(f"{lacking[0]} is not handed out. Ask `start` or `next` for it with --case.")
        if not self.names:
            raise InputError("No case is handed out. Get some with `vesselseg annotate next`.")

    def state(self, name: str) -> str:
        state = case_state(read_project(self._folder), name)
        return state if state in ("edited", "accepted") else "to do"

    def history_folder(self, name: str) -> Path:
        case_folder = read_project(self._folder).case_folder(name)
        if not case_folder.is_dir():  # making it would take the case again
            raise InputError(f"{case_folder} is gone, so the case was given back.")
        return case_folder / _RECORDS

    def watched(self, name: str) -> list[Path]:
        return [path for path in files_below(self.history_folder(name).parent) if split_ending(path.name)[1]]

    def read(self, name: str) -> tuple[Case, Arrays]:
        project = read_project(self._folder)
        case_folder, grid = project.case_folder(name), project.grid(name)
        label = project.state.cases[name].label
        with ThreadPoolExecutor(1) as beside:
            scan = beside.submit(read_scan, project.scan(name))
            saved = [path for path in saved_files(project, name) if path.name != _UNWRITTEN]
            file, mask = corrected_drawing(project, name, saved, grid)
        is_there = (case_folder / file).is_file()
        if is_there and not file.lower().endswith((".seg.nrrd", ".nii", ".nii.gz")):
            raise InputError(
                f"The editor cannot write {case_folder / file}. Keep it as .seg.nrrd or .nii.gz instead."
            )
        regions_file = case_folder / "checked_in_editor.mrk.json"
        others = [
            path
            for path in files_below(case_folder)
            if path.name.endswith(".mrk.json") and path != regions_file
        ]
        probability = read_probability(project.probabilities(name), grid)
        arrays = Arrays(scan.result().voxels, mask, probability, project.region(name, scan.result()))
        case = Case(
            grid=grid,
            labels=project.labels,
            target=case_folder / (file if is_there else SLICER.format(name)),
            target_grid=editor_grid(grid),
            regions_file=regions_file,
            unwritten_mark=case_folder / _UNWRITTEN,
            uncertain=_read_places(case_folder / PLACES_TABLE),
            has_checked_region=bool(label and label.region) or any(map(read_rois, others)),
            modality=project.state.setup.modality,
        )
        return case, arrays

    def accept(self, name: str, case: Case, *, whole: bool) -> None:
        for reason in annotate_accept(self._folder, name, file=case.target, whole=whole).failed.values():
            raise InputError(reason)


class MaskSource:
    """Any masks. Each is only read: its corrected copy lies in another folder."""

    accepts_parts = False

    def __init__(
        self,
        scans: Sources,
        masks: Sources,
        output: PathLike | None = None,
        *,
        labels: Labels | PathLike | None = None,
        channel: int | str | None = None,
        regions: Regions | None = None,
    ) -> None:
        pairing = pair_cases(scans, masks, None)
        self._files = {name: (one.scan, one.prediction) for name, one in pairing.cases.items() if one.scan}
        self._channel, self._regions, self.names = channel, regions or Regions(), list(self._files)
        for name, reason in pairing.failed.items():
            logger.warning("%s is left out: %s", printable(name), reason)
        if not self.names:
            raise InputError("No mask can be opened with its scan.")
        if scanless := pairing.cases.keys() - self._files.keys():
            logger.warning("Masks with no scan, which are left out: %s.", listed(scanless))
        first = self._files[self.names[0]][1]
        beside = Path(os.path.normpath(first.absolute())).parent.parent / "dataset.json"
        self._labels = declared_labels(labels or beside) if labels or beside.is_file() else None
        self.output = Path(output or first.parent / EDITED)
        if self.output.is_file() or split_ending(self.output.name)[1]:
            raise InputError(f"{self.output} names a file. Name a folder for the corrected masks.")
        refuse_overwriting(map(self.target, self.names), [*pairing.inputs, *self._regions.inputs])
        for name in self.names:
            if self.target(name).exists() and not self.history_folder(name).exists():
                logger.warning(
                    "%s is there already, and is opened in place of the given mask.", self.target(name)
                )

    def target(self, name: str) -> Path:
        return self.output / f"{name}.nii.gz"

    def state(self, name: str) -> str:
        if not self.target(name).exists():
            return "to do"
        mark = self.history_folder(name) / "accepted"
        return "accepted" if mark.exists() and mark.read_text() == self._version(name) else "edited"

    def history_folder(self, name: str) -> Path:
        return self.output / _RECORDS / name

    def watched(self, name: str) -> list[Path]:
        return [self.target(name)]

    def read(self, name: str) -> tuple[Case, Arrays]:
        (scan_file, given), target = self._files[name], self.target(name)
        scan, is_there = read_scan(scan_file, channel=self._channel), target.exists()
        grid = scan.grid
        mask = read_labels(target if is_there else given, labels=self._labels, onto=grid).voxels
        probability = read_probability(given.parent / "probabilities" / target.name, grid)
        origin, digest = self.history_folder(name) / "origin", content_digest(given)
        if not is_there:
            write_text(origin, digest)
        is_of_another = not origin.exists() or origin.read_text() != digest
        notice = f"This is {target}, which was not made from the given mask. Move it away to start afresh."
        case = Case(
            grid=grid,
            labels=self._labels or _numbered_classes(mask),
            target=target,
            target_grid=grid,
            regions_file=self.output / "checked" / f"{name}.mrk.json",
            unwritten_mark=self.output / f"{name} - EDITS NOT YET WRITTEN - run vesselseg edit.txt",
            notice=notice if is_of_another else "",
        )
        return case, Arrays(scan.voxels, mask, probability, self._regions.of(name, scan))

    def accept(self, name: str, case: Case, *, whole: bool) -> None:
        write_text(self.history_folder(name) / "accepted", self._version(name))

    def _version(self, name: str) -> str:
        return content_digest(self.target(name))


def read_probability(path: Path, grid: Grid) -> np.ndarray | None:
    """That of any vessel, as bytes (i, j, k), if `predict --save-probabilities` wrote this file."""
    if not path.exists():
        return None
    try:
        image: Any = nibabel.Nifti1Image.from_filename(path)
        stored = image.dataobj.get_unscaled()
        if stored.dtype != np.uint8 or not np.isclose(image.dataobj.slope, 1 / 255):
            stored = np.rint(255 * image.get_fdata(dtype=np.float32).clip(0, 1)).astype(np.uint8)
        if stored.ndim == 4:
            stored = stored.sum(axis=3, dtype=np.uint16).clip(max=255).astype(np.uint8)
        return as_scan(nibabel.Nifti1Image(stored, image.affine, image.header)).on(grid).voxels
    except (InputError, OSError, EOFError, zlib.error, ImageFileError) as error:
        logger.warning("%s cannot be used, so the tools go by the scan alone: %s", path, error)
        return None


def _numbered_classes(mask: np.ndarray) -> Labels:
    """Those that the mask holds. If they are few, also any between them, and one more for a new class."""
    present = list(count_classes(mask)) or [1]
    values = range(1, present[-1] + 2) if present[-1] < 64 else present
    if present == [1]:
        return Labels(names={"Vessel": 1, "Class 2": 2})
    return Labels(names={f"Class {value}": value for value in values})


def _read_places(path: Path) -> list[Place]:
    """A table that a spreadsheet has rewritten is passed over."""
    try:
        rows = csv.DictReader(path.read_text("utf-8").splitlines())
        return [
            Place((int(row["i"]), int(row["j"]), int(row["k"])), f"The model is unsure: {row['question']}")
            for row in rows
        ]
    except FileNotFoundError, KeyError, ValueError:
        return []
