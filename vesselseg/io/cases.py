"""Finding the cases in a folder, and keeping outputs off them."""

import logging
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Container, Iterable
from itertools import islice
from pathlib import Path
from typing import TypeVar

from vesselseg.errors import InputError
from vesselseg.io.files import PathLike, naming, printable
from vesselseg.io.formats.names import FORMAT_NAMES, faulty_case, is_dicom, split_ending

logger = logging.getLogger(__name__)

T = TypeVar("T")

CHANNEL_SUFFIX = re.compile(r"(.+)_([0-9]{4})", re.DOTALL)
_MOST_LIKELY_CHANNELS = 5
_DICOM_DEPTH = 4  # patient / study / series, and one more
_DATASET_FOLDERS = {"imagestr", "labelstr", "imagests", "labelsts", "imagesun"}


def find_scans(source: PathLike, *, channels: int = 1) -> dict[str, tuple[Path, ...]]:
    """Each case's files in channel order, for a file, a DICOM series, or a folder of either.

    A single file brings its sibling channels. A case with a missing, surplus or doubled file is listed
    too: its first path is a `FaultyCase`, on which every reader raises an `InputError` that says what is
    wrong, so it fails alone.
    """
    source = Path(source)
    if source.is_dir():
        return _some(scans_in(source, channels=channels), source)
    stem = _stem_of_file(source)
    named = CHANNEL_SUFFIX.fullmatch(stem)
    if channels == 1 or not named:
        return _grouped([(stem, source)], channels)
    siblings = [(name, path) for name, path in volumes_in(source.parent) if name != stem]
    return {named[1]: _grouped([(stem, source), *siblings], channels).get(named[1], (source,))}


def find_masks(source: PathLike) -> dict[str, Path]:
    """Each case's label map, for a file or a folder. Two files for one case give a `FaultyCase`."""
    source = Path(source)
    if source.is_dir():
        return _some(masks_in(source), source)
    return {_stem_of_file(source).removesuffix("_0000"): source}


def scans_in(folder: Path, *, channels: int = 1, known: Container[str] = ()) -> dict[str, tuple[Path, ...]]:
    """`find_scans` for a folder that may hold none. A `known` case name keeps its last four digits."""
    found = volumes_in(folder)
    with naming(folder):
        if _holds_dicom(folder, depth=1):
            found.append((folder.resolve().name, folder))
        else:
            found += [(sub.name, sub) for sub in _visible(folder) if _holds_dicom(sub, depth=_DICOM_DEPTH)]
    return _grouped(found, channels, known)


def masks_in(folder: Path, *, known: Container[str] = ()) -> dict[str, Path]:
    """`find_masks` for a folder that may hold none. A `known` case name keeps its _0000."""
    files: dict[str, list[Path]] = defaultdict(list)
    found = volumes_in(folder)
    numbers = _numbers_by_prefix(stem for stem, _ in found)
    for stem, path in found:
        short = stem.removesuffix("_0000")
        files[short if numbers.get(short) == {0} and stem not in known else stem].append(path)
    return {
        case: paths[0] if len(paths) == 1 else faulty_case(_doubled(case, paths), paths)
        for case, paths in sorted(files.items())
    }


def refuse_overwriting(outputs: Iterable[PathLike], inputs: Iterable[PathLike]) -> None:
    """Raise if an output file is one of the inputs, or lies among a dataset's images or labels."""
    files = [Path(file) for path in inputs for file in getattr(path, "files", [path])]
    # The inputs' own dataset may link to folders and files that bear other names.
    roots = {
        folder.parent for folder in {file.absolute().parent for file in files} if _belongs_to_dataset(folder)
    }
    folders = [folder for root in roots for folder in _visible(root) if _belongs_to_dataset(folder)]
    linked = [file for folder in folders if folder.is_dir() for _, file in volumes_in(folder)]
    protected = {_identity(path): path for path in (*linked, *files) if path.exists()}
    real_folders = set(map(Path.resolve, folders))
    cleared: set[Path] = set()
    for output in map(Path, outputs):
        real = output.resolve()
        if real.exists() and (source := protected.get(_identity(real))):
            raise InputError(printable(f"{output} would overwrite {source}. Write elsewhere."))
        places = {output.absolute().parent, output.parent.resolve(), real.parent}
        for folder in places - cleared:
            if _belongs_to_dataset(folder) or folder in real_folders:
                raise InputError(
                    printable(f"{output} would land among a dataset's files, in {folder}. Write elsewhere.")
                )
        cleared |= places


def _identity(path: Path) -> tuple[int, int] | Path:
    """The same for all names of a file: links, and other spellings on a disk that ignores case."""
    status = path.stat()
    return (status.st_dev, status.st_ino) if status.st_ino else path.resolve()


def _belongs_to_dataset(folder: Path) -> bool:
    name = folder.name.lower()
    partner = {"images": "labels", "labels": "images"}.get(name)
    return name in _DATASET_FOLDERS or bool(partner and (folder.parent / partner).is_dir())


def _some(cases: dict[str, T], folder: Path) -> dict[str, T]:
    if not cases:
        inner = [sub.name for sub in _visible(folder) if os.access(sub, os.R_OK) and sub.is_dir()]
        inner = [name for name in inner if volumes_in(folder / name)]
        cure = f"Name one of its folders: {', '.join(inner[:5])}." if inner else f"Give {FORMAT_NAMES}."
        raise InputError(printable(f"{folder} holds no scans or masks. {cure}"))
    return cases


def _stem_of_file(path: Path) -> str:
    with naming(path):
        path.stat()
    stem, ending = split_ending(path.name)
    return _composed(stem if ending else path.stem)


def _composed(name: str) -> str:
    """One spelling for accents, which macOS and other systems store differently."""
    return unicodedata.normalize("NFC", name)


def _visible(folder: Path) -> list[Path]:
    return sorted(
        path for path in folder.iterdir() if not path.name.startswith(".") and path.name != "__MACOSX"
    )


def volumes_in(folder: Path) -> list[tuple[str, Path]]:
    """The stem and path of each scan file. A broken link counts, so that its case fails aloud."""
    with naming(folder):
        named = [(*split_ending(path.name), path) for path in _visible(folder)]
    return [(_composed(stem), path) for stem, ending, path in named if ending and not path.is_dir()]


def _holds_dicom(folder: Path, *, depth: int) -> bool:
    try:
        entries = _visible(folder) if folder.is_dir() else []
        candidates = (path for path in entries if not split_ending(path.name)[1] and path.is_file())
        if any(map(is_dicom, islice(candidates, 50))):
            return True
    except PermissionError:
        logger.warning("%s cannot be read, and is skipped.", printable(folder))
        return False
    return depth > 1 and any(_holds_dicom(path, depth=depth - 1) for path in entries)


def _grouped(
    found: list[tuple[str, Path]], channels: int, known: Container[str] = ()
) -> dict[str, tuple[Path, ...]]:
    files: dict[str, dict[int, list[Path]]] = defaultdict(lambda: defaultdict(list))
    numbers = _numbers_by_prefix(stem for stem, _ in found if stem not in known)
    for stem, path in found:
        named = None if stem in known else CHANNEL_SUFFIX.fullmatch(stem)
        if named and (channels > 1 or _count_channels(numbers[named[1]])):
            files[named[1]][int(named[2])].append(path)
        else:
            files[stem][0].append(path)
    return {case: _in_channel_order(case, files[case], channels) for case in sorted(files)}


def _numbers_by_prefix(stems: Iterable[str]) -> dict[str, set[int]]:
    numbers = defaultdict(set)
    for named in filter(None, map(CHANNEL_SUFFIX.fullmatch, stems)):
        numbers[named[1]].add(int(named[2]))
    return numbers


def _count_channels(numbers: set[int]) -> bool:
    """Whether the numbers after one name count channels, and not cases as in MNI_0656.

    A short run from 0000 could be either. It is taken for one case, which a single-channel reader refuses.
    """
    return 0 in numbers and max(numbers) < _MOST_LIKELY_CHANNELS


def _in_channel_order(case: str, files: dict[int, list[Path]], channels: int) -> tuple[Path, ...]:
    paths = [path for channel in sorted(files) for path in files[channel]]
    if doubled := next((same for same in files.values() if len(same) > 1), None):
        fault = _doubled(case, doubled)
    elif sorted(files) != list(range(channels)):
        wanted = ", ".join(f"{case}_{channel:04d}" for channel in range(channels))
        fault = (
            f"{paths[0].parent} holds {', '.join(path.name for path in paths)}, but the case needs exactly "
            f"one file for each channel: {wanted}. If these are separate cases, add _0000 to each name."
        )
    else:
        return tuple(paths)
    return (faulty_case(fault, paths), *paths)


def _doubled(case: str, paths: list[Path]) -> str:
    return f"{' and '.join(map(str, paths))} are the same case, {case}. Remove or rename all but one."
