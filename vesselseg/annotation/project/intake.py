"""Bringing scans into a project, and what is remembered of each to compare them."""

import os
from collections.abc import Mapping
from contextlib import suppress
from math import prod
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from vesselseg.annotation.project.folder import Project
from vesselseg.annotation.project.state import CaseRecord
from vesselseg.annotation.selection.choice import Cohort
from vesselseg.annotation.selection.clustering import histogram_distances, histograms, intensity_quantiles
from vesselseg.batch import run_cases
from vesselseg.classical.regions import Regions
from vesselseg.errors import InputError
from vesselseg.geometry.orientation import nearest_layout
from vesselseg.io.files import write_json
from vesselseg.io.formats.names import READERS, split_ending
from vesselseg.io.formats.nifti import write_nifti
from vesselseg.io.formats.text_headers import read_text_header
from vesselseg.io.json_files import read_json
from vesselseg.io.scans import Scan, read_scan
from vesselseg.io.stamps import file_stamp
from vesselseg.preprocessing.prepare import check_scale


class Profile(BaseModel):
    """Triples are (z, y, x)."""

    stamp: str  # of the source
    shape: tuple[int, ...]
    spacing_mm: tuple[float, ...]
    quantiles: list[float]


def read_quantiles(project: Project) -> np.ndarray:
    """(cases, quantiles), in the order of the project's cases."""
    return np.array([_read_profile(project, case).quantiles for case in project.state.cases])


def cohort_of(project: Project) -> Cohort:
    cases = project.state.cases
    return Cohort(
        clusters={case: record.cluster for case, record in cases.items()},
        distances=histogram_distances(histograms(read_quantiles(project))),
        known=list(filter(project.is_taken, cases)),
    )


def take_in(project: Project, sources: Mapping[str, Path], own_masks: Regions) -> dict[str, str]:
    """Add the new scans to imagesUn/ and to the state. Gives why each scan that was left out was."""
    cases = project.state.cases
    for name in ("imagesTr", "labelsTr", "imagesUn"):
        (project.folder / name).mkdir(exist_ok=True)

    def take(case: str) -> str:
        if case in cases:
            return _confirm(project, case, sources[case])
        return _add(project, case, sources[case], own_masks)

    outcome = run_cases(take, sources, title="Reading")
    profiles = {case: _read_profile(project, case) for case in {*cases, *outcome.done}}
    spacings = sorted((profile.spacing_mm for profile in profiles.values()), key=prod)
    for case, ending in outcome.done.items():
        if case not in cases:
            try:  # one scan in a wrong unit would make planning refuse the whole dataset
                profile = profiles[case]
                check_scale(profile.shape, profile.spacing_mm, spacings[len(spacings) // 2], "most scans")
                cases[case] = CaseRecord(ending=ending)
            except InputError as error:
                outcome.failed[case] = f"{sources[case]}: {error}"
                _pooled(project, case, ending).unlink()
    return outcome.failed


def _profile_path(project: Project, case: str) -> Path:
    return project.folder / ".profiles" / f"{case}.json"


def _read_profile(project: Project, case: str) -> Profile:
    return read_json(_profile_path(project, case), Profile)


def _pooled(project: Project, case: str, ending: str) -> Path:
    return project.folder / "imagesUn" / f"{case}_0000{ending}"


def _profile(scan: Scan, source: Path) -> Profile:
    layout = nearest_layout(scan.grid.affine)
    return Profile(
        stamp=file_stamp([source]),
        shape=layout.reorder(scan.grid.shape),
        spacing_mm=layout.reorder(scan.grid.spacing),
        quantiles=intensity_quantiles(layout.apply(scan.voxels)).tolist(),
    )


def _was_read(project: Project, case: str, source: Path) -> bool:
    """Whether the case's profile is that of `source` as it is now."""
    is_there = _profile_path(project, case).exists()
    return is_there and _read_profile(project, case).stamp == file_stamp([source])


def _confirm(project: Project, case: str, source: Path) -> str:
    if not _was_read(project, case, source):
        known, given = _read_profile(project, case), _profile(read_scan(source), source)
        if not np.allclose(known.quantiles, given.quantiles, rtol=1e-9, atol=0):
            raise InputError(f"The project holds another scan of this name, and keeps it. Rename {source}.")
    return project.state.cases[case].ending


def _add(project: Project, case: str, source: Path, own_masks: Regions) -> str:
    """Gives the ending of the scan's file in the project. Its profile is written last."""
    earlier = [ending for ending in READERS if _pooled(project, case, ending).exists()]
    lacks_mask = project.state.setup.own_masks and not project.own_mask(case).exists()
    if earlier and _was_read(project, case, source) and not lacks_mask:
        return earlier[0]
    scan = read_scan(source)
    if project.state.setup.own_masks:
        mask = own_masks.of(case, scan)
        if mask is None:
            raise InputError("The project's scans have masks. Give this one's too, with --mask.")
        if not mask.any():
            raise InputError("Its mask is empty. Correct the mask, or leave the scan out.")
        write_nifti(project.own_mask(case), mask, scan.grid)
    for ending in earlier:
        _pooled(project, case, ending).unlink()
    ending = _link_or_convert(project, case, source, scan)
    write_json(_profile_path(project, case), _profile(scan, source).model_dump())
    return ending


def _link_or_convert(project: Project, case: str, source: Path, scan: Scan) -> str:
    """A hard link takes no room, needs no privilege on Windows, and outlives a move of either folder."""
    ending = split_ending(source.name)[1] if source.is_file() else ""
    if ending in (".nii", ".nii.gz") or (
        ending in (".nrrd", ".mha") and not read_text_header(source).data_name
    ):
        with suppress(OSError):  # another drive, or a file system without links
            os.link(source.resolve(), _pooled(project, case, ending))
            return ending
    write_nifti(_pooled(project, case, ".nii.gz"), scan.voxels, scan.grid)
    return ".nii.gz"
