"""Telling whether a result is still that of its inputs."""

import hashlib
import json
import logging
import time
from collections.abc import Iterable
from pathlib import Path

from vesselseg.io.files import write_json

logger = logging.getLogger(__name__)


def digest(*values: object) -> str:
    """A short key that changes with any of `values`."""
    return hashlib.sha256(json.dumps(values, default=str).encode()).hexdigest()[:16]


def file_stamp(paths: Iterable[Path]) -> str:
    """A key that changes when one of these files is saved again, or a file that is read with it."""
    files = [file for path in paths for file in files_of(path)]
    return digest([(file.name, (status := file.stat()).st_size, status.st_mtime_ns) for file in files])


def files_of(path: Path) -> list[Path]:
    return sorted(path.iterdir()) if path.is_dir() else [path]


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
        if mask.exists() and self._record(case).get("mask") != file_stamp([mask]):
            kept = self.folder / "replaced" / time.strftime("%Y-%m-%d_%H%M%S") / mask.name
            kept.parent.mkdir(parents=True, exist_ok=True)
            mask.rename(kept)
            logger.warning("%s was not left by this command as it is, so it was moved to %s.", mask, kept)
        mask.unlink(missing_ok=True)
        self._record_path(case).unlink(missing_ok=True)

    def confirm(self, case: str, key: str) -> None:
        """Record that the mask just written was made from `key`."""
        write_json(self._record_path(case), {"key": key, "mask": file_stamp([self.mask(case)])})

    def _record_path(self, case: str) -> Path:
        return self.folder / ".made_from" / f"{case}.json"

    def _record(self, case: str) -> dict[str, str]:
        path = self._record_path(case)
        return json.loads(path.read_bytes()) if path.exists() else {}
