"""Telling whether a result is still that of its inputs."""

import glob
import hashlib
import json
import logging
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from vesselseg.geometry.grid import Grid
from vesselseg.io.files import atomic_path, write_json
from vesselseg.io.formats import split_ending
from vesselseg.io.nifti import write_nifti

logger = logging.getLogger(__name__)

_WITH_COMPANIONS = (".mhd", ".nhdr", ".tif", ".tiff")  # voxels or spacing lie in a second file


def digest(*values: object) -> str:
    """A short key that changes with any of `values`."""
    return hashlib.sha256(json.dumps(values, default=str).encode()).hexdigest()[:16]


def file_stamp(paths: Iterable[Path]) -> str:
    """A key that changes when one of these files is saved again, or a file that is read with it."""
    found = [(file.name, file.stat()) for path in paths for file in _files_behind(path) if file.is_file()]
    return digest([(name, status.st_size, status.st_mtime_ns) for name, status in found])


def _files_behind(path: Path) -> list[Path]:
    if path.is_dir():
        return sorted(path.rglob("*"))
    stem, ending = split_ending(path.name)
    if ending.endswith(_WITH_COMPANIONS):
        return sorted(path.parent.glob(f"{glob.escape(stem.removesuffix('_0000'))}[._]*"))
    return list(getattr(path, "files", [path]))


def content_digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


class MaskFolder:
    """A folder of masks that remembers what each was made from, so that a job can carry on after a stop."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def mask(self, case: str) -> Path:
        return self.folder / f"{case}.nii.gz"

    def is_current(self, case: str, key: str) -> bool:
        return self._record(case).get("key") == key and self.mask(case).exists()

    def retire(self, case: str) -> None:
        """Take an older mask away. One that someone else wrote, or edited, is moved aside."""
        mask = self.mask(case)
        if mask.exists() and self._record(case).get("mask") != content_digest(mask):
            kept = self.folder / "replaced" / time.strftime("%Y-%m-%d_%H%M%S") / mask.name
            kept.parent.mkdir(parents=True, exist_ok=True)
            mask.rename(kept)
            logger.warning("%s was not left by this command as it is, so it was moved to %s.", mask, kept)
        mask.unlink(missing_ok=True)
        self._record_path(case).unlink(missing_ok=True)

    def save(self, case: str, key: str, voxels: np.ndarray, grid: Grid) -> None:
        """Write a mask that was made from `key`. Its record is there before it takes its name."""
        with atomic_path(self.mask(case)) as partial:
            write_nifti(partial, voxels, grid)
            write_json(self._record_path(case), {"key": key, "mask": content_digest(partial)})

    def _record_path(self, case: str) -> Path:
        return self.folder / ".made_from" / f"{case}.json"

    def _record(self, case: str) -> dict[str, str]:
        path = self._record_path(case)
        return json.loads(path.read_bytes()) if path.exists() else {}
