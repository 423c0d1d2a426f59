"""The formats that scans are read from. To add one, write a module that is a `Format`, and list it here."""

from pathlib import Path
from typing import Protocol

import numpy as np

from vesselseg.errors import InputError
from vesselseg.geometry.grid import Grid
from vesselseg.io.files import PathLike, naming
from vesselseg.io.formats import analyze, dicom, itk, nifti, tiff
from vesselseg.io.formats.headers import Wanted


class Format(Protocol):
    """A module that reads one format. It imports a heavy library only inside its functions."""

    NAME: str  # as messages call it
    ENDINGS: tuple[str, ...]  # in lower case

    def claims(self, path: Path) -> bool:
        """Whether a folder, or a file with no format's ending, is one scan of this format."""

    def files_of(self, path: Path) -> list[Path]:
        """The files whose change would change the scan."""

    def read_grid(self, path: Path) -> Grid:
        """The grid, from the header alone."""

    def read(self, path: Path, wanted: Wanted) -> tuple[np.ndarray, Grid]:
        """The voxels (i, j, k) of the wanted channel with any rescaling applied, and their grid."""


FORMATS: tuple[Format, ...] = (nifti, itk, analyze, dicom, tiff)

FORMAT_NAMES = f"{', '.join(one.NAME for one in FORMATS[:-1])} or {FORMATS[-1].NAME}"
ENDINGS = {ending: one for one in FORMATS for ending in one.ENDINGS}
_LONGEST_FIRST = sorted(ENDINGS, key=len, reverse=True)


def split_ending(name: str) -> tuple[str, str]:
    """A file name's stem, and its scan ending in lower case, which is empty if it has none."""
    ending = next((ending for ending in _LONGEST_FIRST if name[-len(ending) :].lower() == ending), "")
    return name[: len(name) - len(ending)], ending


def find_format(path: Path) -> Format | None:
    """The format of a file or folder that is one scan."""
    if (ending := split_ending(path.name)[1]) and not path.is_dir():
        return ENDINGS[ending]
    return next((one for one in FORMATS if one.claims(path)), None)


def format_of(path: PathLike) -> Format:
    """The format that reads `path`. Faults that any format can have are raised here."""
    path = Path(path)
    with naming(path):
        if not path.is_dir():
            with path.open("rb") as stream:
                start = stream.read(64)
            if not start:
                raise InputError("The file is empty. Copy or download it again.")
            if start.startswith(b"version https://git-lfs"):
                raise InputError("This is a Git LFS pointer, not the scan itself. Run `git lfs pull`.")
        if found := find_format(path):
            return found
        if path.is_dir():
            return dicom  # a series may lie deeper, in folders for the study and the series
        raise InputError(f"This kind of file cannot be read. Convert it to {FORMAT_NAMES}.")


def files_of(path: Path) -> list[Path]:
    """The files that are read for a scan, such as a header and its voxels. Any other file is itself."""
    if path.is_dir():
        return (find_format(path) or dicom).files_of(path)
    ending = split_ending(path.name)[1]
    return ENDINGS[ending].files_of(path) if ending else [path]
