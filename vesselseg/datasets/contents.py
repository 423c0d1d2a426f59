"""What a folder holds: its scans at any depth, which of them are labels, and what cannot be read."""

import logging
import os
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from vesselseg.datasets.patterns import LABEL_WORD, group_by_pattern
from vesselseg.errors import listed
from vesselseg.io.cases import composed, visible, volumes_in
from vesselseg.io.files import printable
from vesselseg.io.formats import dicom
from vesselseg.io.formats.registry import FORMAT_NAMES, find_format, split_ending

logger = logging.getLogger(__name__)

Entry = tuple[str, Path]  # a name without its ending, and the file or folder

_DEPTH = 4  # patient / study / series, and one more
_MOST_FOLDERS = 20_000  # that are searched for scans, so that a wrong folder fails soon
_UNREAD_ENDINGS = (
    *(".zarr", ".n5", ".h5", ".hdf5", ".ims", ".czi", ".lif", ".lsm", ".nd2", ".oib", ".oif", ".oir", ".ics"),
    *(".mnc", ".par", ".brik", ".gipl", ".gipl.gz", ".vtk", ".vti", ".mrc", ".am", ".aim", ".isq", ".v3draw"),
    *(".img", ".img.gz", ".raw", ".zraw", ".nii.bz2", ".nii.zst", ".nrrd.gz", ".mha.gz", ".dcm", ".dcm.gz"),
    *(".npy", ".npz", ".mat", ".mrb", ".zip", ".7z", ".rar", ".tar", ".tar.gz", ".tgz", ".tar.xz"),
)
_PICTURE_ENDINGS = (".png", ".jpg", ".jpeg", ".bmp", ".jp2")
_FEWEST_SLICES = 10  # pictures that look like the slices of a scan


def scans_at_top(folder: Path) -> list[Entry]:
    """The folder's scan files, and itself or else each of its folders that is a scan."""
    if find_format(folder):
        return [*_files_in(folder), (composed(folder.resolve().name), folder)]
    inner = [(composed(sub.name), sub) for sub in _folders_in(folder) if is_scan_folder(sub)]
    return [*volumes_in(folder), *inner]


def is_scan_folder(folder: Path) -> bool:
    """Whether it holds the slices of a scan itself, or has DICOM somewhere below."""
    return any(path == folder or (path.is_dir() and dicom.claims(path)) for path in scans_under(folder))


def scans_under(folder: Path) -> Iterator[Path]:
    """The scan files and the folders of slices in and below a folder, less what vesselseg wrote there."""
    waiting = [(folder, _DEPTH)]
    for _ in range(_MOST_FOLDERS):
        if not waiting:
            return
        current, depth = waiting.pop()
        if not os.access(current, os.R_OK):
            logger.warning("%s cannot be read, and is skipped.", printable(current))
            continue
        if is_scan := find_format(current):
            yield current
        yield from (path for _, path in _files_in(current))
        if depth and not is_scan:
            waiting += [(sub, depth - 1) for sub in reversed(_folders_in(current))]


@dataclass(frozen=True)
class Contents:
    """Patterns relative to a folder, each with its path of each case. A name tells what is a label."""

    scans: dict[str, dict[str, Path]]
    labels: dict[str, dict[str, Path]]

    @classmethod
    def of(cls, folder: Path, paths: Iterable[Path]) -> Contents:
        groups = group_by_pattern(paths, folder)
        labels = {pattern: cases for pattern, cases in groups.items() if LABEL_WORD.search(pattern)}
        return cls({pattern: cases for pattern, cases in groups.items() if pattern not in labels}, labels)

    def pairs(self) -> list[tuple[str, str]]:
        """Each pattern of scans with each pattern of labels that has a case in common with it."""
        return [
            (scans, labels)
            for labels, labelled in self.labels.items()
            for scans, cases in self.scans.items()
            if cases.keys() & labelled.keys()
        ]

    def described(self) -> str:
        groups = sorted((self.scans | self.labels).items(), key=lambda group: -len(group[1]))
        shown = [f"{pattern} ({len(cases)})" for pattern, cases in groups[:8]]
        return ", ".join(shown) + (f" and {len(groups) - 8} more" if len(groups) > 8 else "")


def warn_of_unread(paths: Iterable[Path], read: Iterable[Path]) -> None:
    """Name each of `paths` that looks like a scan, and is neither among `read` nor the voxels of one."""
    taken = set(read)
    headers = {
        (path.parent, stem)
        for path in taken
        for stem, ending in [split_ending(path.name)]
        if "hdr" in ending or ending == ".mhd"
    }
    unread, pictures = [], []
    for path in (path for path in paths if path not in taken and path.parent not in taken):
        name = path.name.lower()
        if ending := next((ending for ending in _UNREAD_ENDINGS if name.endswith(ending)), None):
            if (path.parent, path.name[: -len(ending)]) not in headers:
                unread.append(path)
        elif name.endswith(_PICTURE_ENDINGS):
            pictures.append(path)
        elif path.is_dir() and os.access(path, os.R_OK) and _count_pictures(path) >= _FEWEST_SLICES:
            unread.append(path)
    names = list(map(str, unread))
    names += [f"{len(pictures)} pictures such as {pictures[0]}"] if len(pictures) >= _FEWEST_SLICES else []
    if names:
        message = "Not read: %s. If a scan is among them, unpack it or convert it to %s."
        logger.warning(message, printable(listed(names, 100)), FORMAT_NAMES)


def warn_of_deeper(folder: Path, read: Container[Path], given: Container[Path]) -> None:
    """Name the folders within `folder` that hold scans, unless they are `read` or were `given` too."""
    if folder not in read and not _is_ours(folder):
        others = (sub for sub in _folders_in(folder) if sub not in read and sub not in given)
        deeper = [sub.name for sub in others if any(scans_under(sub))]
        if deeper:
            message = "%s: The scans in its folders are not read: %s. To read them, give those folders too."
            logger.warning(message, printable(folder), printable(listed(deeper, 100)))


def _files_in(folder: Path) -> list[Entry]:
    """The scan files that are no slices of the folder's own scan."""
    own = find_format(folder)
    return [(stem, path) for stem, path in volumes_in(folder) if not own or find_format(path) is not own]


def _count_pictures(folder: Path) -> int:
    return sum(file.name.lower().endswith(_PICTURE_ENDINGS) for file in folder.iterdir())


def _folders_in(folder: Path) -> list[Path]:
    return [
        path
        for path in visible(folder)
        if path.is_dir() and path.suffix.lower() not in (".zarr", ".n5") and not _is_ours(path)
    ]


def _is_ours(folder: Path) -> bool:
    """Whether vesselseg writes masks or models there."""
    return any(os.path.exists(folder / name) for name in (".made_from", "fingerprint.json"))  # noqa: PTH110
