"""Whether a project still holds the scans that it took in, and what it remembers of each to tell."""

import logging
from contextlib import suppress
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from vesselseg.annotation.project.folder import Project
from vesselseg.annotation.selection.clustering import intensity_quantiles
from vesselseg.batch import run_cases
from vesselseg.errors import InputError
from vesselseg.geometry.orientation import nearest_layout
from vesselseg.io.files import copy_file, printable, write_json
from vesselseg.io.json_files import read_json
from vesselseg.io.scans import Scan, read_scan

logger = logging.getLogger(__name__)


class Profile(BaseModel):
    """Triples are (z, y, x)."""

    stamp: str  # of the source
    shape: tuple[int, ...]
    spacing_mm: tuple[float, ...]
    quantiles: list[float]
    copy_state: tuple[int, int] | None = None  # `file_state` of the project's copy when it was last checked

    @classmethod
    def of(cls, scan: Scan, stamp: str = "") -> Profile:
        layout = nearest_layout(scan.grid.affine)
        return cls(
            stamp=stamp,
            shape=layout.reorder(scan.grid.shape),
            spacing_mm=layout.reorder(scan.grid.spacing),
            quantiles=intensity_quantiles(layout.apply(scan.voxels)).tolist(),
        )

    def describes(self, scan: Scan) -> bool:
        other = Profile.of(scan)
        return self.shape == other.shape and np.allclose(self.quantiles, other.quantiles, rtol=1e-6, atol=0)


def read_profile(project: Project, case: str) -> Profile:
    return read_json(project.profile(case), Profile)


def write_profile(project: Project, case: str, profile: Profile, copy: Path) -> None:
    write_json(project.profile(case), profile.model_dump() | {"copy_state": file_state(copy)})


def file_state(path: Path) -> tuple[int, int]:
    return path.stat().st_size, path.stat().st_mtime_ns


def check_scans(project: Project, *, locked: bool = True, warn: bool = True) -> None:
    """Fill `project.faults`. Only files that look touched are read.

    Under the project's lock, what was found sound is remembered, and a scan that is a hard link, as in
    projects of release 0.2.0, becomes a copy.
    """
    cure = "Give its original to `annotate start` again, or remove the case with `annotate drop`."

    def check(case: str) -> None:
        path, profile = project.scan(case), read_profile(project, case)
        if not path.exists():
            raise InputError(f"Its scan {path} is missing. {cure}")
        is_link, state = path.stat().st_nlink > 1, file_state(path)
        is_older = state[1] <= file_state(project.profile(case))[1]
        if state == profile.copy_state or not (profile.copy_state or is_link or not is_older):
            return
        is_same = False
        with suppress(InputError):
            is_same = profile.describes(read_scan(path))
        if not is_same:
            raise InputError(f"{path} is damaged, or is no longer the scan that was taken in. {cure}")
        if locked:
            if is_link:
                copy_file(path, path)
            write_profile(project, case, profile, path)

    project.faults.clear()
    project.faults.update(run_cases(check, project.state.cases, title="Checking").failed)
    for case, fault in project.faults.items() if warn else ():
        logger.warning("%s", printable(f"{case}: {fault}"))
