"""Which files are scans, by their names, and the stand-in for a case whose files are wrong."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from vesselseg.errors import InputError
from vesselseg.io.files import PathLike, naming, printable

# The module of this package that reads each ending. Longer endings come first.
READERS = {
    ".nii.gz": "nifti",
    ".nii": "nifti",
    ".seg.nrrd": "itk",
    ".seg.nhdr": "itk",
    ".nrrd": "itk",
    ".nhdr": "itk",
    ".mha": "itk",
    ".mhd": "itk",
    ".ome.tiff": "tiff",
    ".ome.tif": "tiff",
    ".tiff": "tiff",
    ".tif": "tiff",
}
FORMAT_NAMES = "NIfTI (.nii, .nii.gz), NRRD (.nrrd, .nhdr), MetaImage (.mha, .mhd), TIFF or DICOM"

if TYPE_CHECKING:
    _NativePath = Path
else:
    _NativePath = type(Path())


class FaultyCase(_NativePath):
    """A path to no file, which stands for a case whose `files` are wrong. Reading it raises `fault`."""

    fault: str
    files: Sequence[Path]


def faulty_case(fault: str, files: Sequence[Path]) -> FaultyCase:
    stand_in = FaultyCase(f"{files[0]} (faulty case)")
    stand_in.fault, stand_in.files = printable(fault), files
    return stand_in


def split_ending(name: str) -> tuple[str, str]:
    """A file name's stem, and its scan ending in lower case, which is empty if it has none."""
    ending = next((ending for ending in READERS if name[-len(ending) :].lower() == ending), "")
    return name[: len(name) - len(ending)], ending


def is_nrrd(file: Path) -> bool:
    return file.suffix.lower() in (".nrrd", ".nhdr")


def is_dicom(file: Path) -> bool:
    if file.name.startswith(".") or file.name.upper() == "DICOMDIR" or split_ending(file.name)[1]:
        return False
    if not file.is_file():
        return False
    if file.suffix.lower() in (".dcm", ".ima"):
        return True
    with file.open("rb") as stream:
        return stream.read(132)[128:] == b"DICM"


def reader_name(path: PathLike) -> str:
    """The module that reads `path`. Faults that any format can have are raised here."""
    if fault := getattr(path, "fault", None):
        raise InputError(fault)
    path = Path(path)
    with naming(path):
        if path.is_dir():
            return "dicom"
        with path.open("rb") as stream:
            start = stream.read(64)
        if not start:
            raise InputError("The file is empty. Copy or download it again.")
        if start.startswith(b"version https://git-lfs"):
            raise InputError("This is a Git LFS pointer, not the scan itself. Run `git lfs pull`.")
        if ending := split_ending(path.name)[1]:
            return READERS[ending]
        if is_dicom(path):
            return "dicom"
        raise InputError(f"This kind of file cannot be read. Convert it to {FORMAT_NAMES}.")
