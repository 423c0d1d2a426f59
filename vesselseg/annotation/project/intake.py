"""Bringing scans into a project, and what is remembered of each to compare them."""

import logging
from collections.abc import Mapping
from math import prod
from pathlib import Path

import numpy as np

from vesselseg.annotation.project.folder import Project
from vesselseg.annotation.project.scan_faults import Profile, check_scans, read_profile, write_profile
from vesselseg.annotation.project.state import CaseRecord
from vesselseg.annotation.selection.choice import Cohort
from vesselseg.annotation.selection.clustering import histogram_distances, histograms
from vesselseg.batch import run_cases
from vesselseg.classical.regions import Regions
from vesselseg.errors import InputError
from vesselseg.io.files import copy_file, set_aside
from vesselseg.io.formats.nifti import write_nifti
from vesselseg.io.formats.registry import ENDINGS, split_ending
from vesselseg.io.formats.text_headers import read_text_header
from vesselseg.io.scans import Scan, read_scan
from vesselseg.io.stamps import file_stamp
from vesselseg.preprocessing.prepare import check_scale

logger = logging.getLogger(__name__)


def read_quantiles(project: Project) -> np.ndarray:
    """(cases, quantiles), in the order of the project's cases."""
    return np.array([read_profile(project, case).quantiles for case in project.state.cases])


def cohort_of(project: Project) -> Cohort:
    cases = project.state.cases
    return Cohort(
        clusters={case: record.cluster for case, record in cases.items()},
        distances=histogram_distances(histograms(read_quantiles(project))),
        known=list(filter(project.is_taken, cases)),
    )


def take_in(
    project: Project, sources: Mapping[str, Path], own_masks: Regions, channel: int | str | None = None
) -> dict[str, str]:
    """Add the new scans to imagesUn/ and to the state. Gives why each scan that was left out was."""
    cases = project.state.cases
    for name in ("imagesTr", "labelsTr", "imagesUn"):
        (project.folder / name).mkdir(exist_ok=True)

    def take(case: str) -> str:
        if case in cases:
            return _confirm(project, case, sources[case], channel)
        return _add(project, case, sources[case], own_masks, channel)

    check_scans(project, warn=False)
    outcome = run_cases(take, sources, title="Reading")
    profiles = {case: read_profile(project, case) for case in {*cases, *outcome.done}}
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
    check_scans(project)
    return outcome.failed


def _pooled(project: Project, case: str, ending: str) -> Path:
    return project.folder / "imagesUn" / f"{case}_0000{ending}"


def _was_read(project: Project, case: str, source: Path) -> bool:
    """Whether the case's profile is that of `source` as it is now."""
    is_there = project.profile(case).exists()
    return is_there and read_profile(project, case).stamp == file_stamp([source])


def _confirm(project: Project, case: str, source: Path, channel: int | str | None) -> str:
    """Check that `source` is the case's scan, and restore the project's copy from it if need be."""
    record, profile = project.state.cases[case], read_profile(project, case)
    if _was_read(project, case, source) and case not in project.faults:
        return record.ending
    if not profile.describes(scan := read_scan(source, channel=channel)):
        raise InputError(f"The project's {case} is another scan of this name, and stays. Rename {source}.")
    if case in project.faults:
        set_aside([project.scan(case)], project.folder, "is not the scan that was taken in")
        copy = _copy_or_convert(project.scan(case).parent, case, source, scan, channel)
        record.ending = split_ending(copy.name)[1]
        write_profile(project, case, profile, copy)
        logger.info("%s: Its scan is restored from %s.", case, source)
    return record.ending


def _add(project: Project, case: str, source: Path, own_masks: Regions, channel: int | str | None) -> str:
    """Gives the ending of the scan's file in the project. Its profile is written last."""
    earlier = [ending for ending in ENDINGS if _pooled(project, case, ending).exists()]
    lacks_mask = project.state.setup.own_masks and not project.own_mask(case).exists()
    if earlier and _was_read(project, case, source) and not lacks_mask:
        return earlier[0]
    scan = read_scan(source, channel=channel)
    if project.state.setup.own_masks:
        mask = own_masks.of(case, scan)
        if mask is None:
            raise InputError("The project's scans have masks. Give this one's too, with --mask.")
        if not mask.any():
            raise InputError("Its mask is empty. Correct the mask, or leave the scan out.")
        write_nifti(project.own_mask(case), mask, scan.grid)
    for ending in earlier:
        _pooled(project, case, ending).unlink()
    copy = _copy_or_convert(project.folder / "imagesUn", case, source, scan, channel)
    write_profile(project, case, Profile.of(scan, file_stamp([source])), copy)
    return split_ending(copy.name)[1]


def _copy_or_convert(folder: Path, case: str, source: Path, scan: Scan, channel: int | str | None) -> Path:
    """Never a link, which would change with its original and put another scan under a label."""
    ending = split_ending(source.name)[1] if source.is_file() and channel is None else ""
    if ending in (".nii", ".nii.gz") or (
        ending in (".nrrd", ".mha") and not read_text_header(source).data_name
    ):
        copy_file(source, copy := folder / f"{case}_0000{ending}")
    else:
        write_nifti(copy := folder / f"{case}_0000.nii.gz", scan.voxels, scan.grid)
    return copy
