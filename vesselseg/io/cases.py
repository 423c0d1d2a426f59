"""The files of cases: holding them, listing a folder's, and keeping outputs off them."""

import unicodedata
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from vesselseg.errors import InputError
from vesselseg.io.files import PathLike, naming, printable
from vesselseg.io.formats.registry import split_ending

_DATASET_FOLDERS = {"imagestr", "labelstr", "imagests", "labelsts", "imagesun"}


@dataclass(frozen=True)
class FaultyCase:
    """A case with a missing, surplus or doubled file."""

    reason: str
    files: Sequence[Path]


class Cases[T](Mapping[str, T]):
    """Each case's file or files, by its name.

    A faulty case is listed too, and looking it up raises an `InputError`, so that it fails alone in
    `run_cases`. To go through all cases at once, use `sound` and `faults`, or `files_in`.
    """

    def __init__(self, found: Mapping[str, T | FaultyCase], *, is_single: bool = False) -> None:
        self._names = sorted(found)
        self.sound = {case: one for case in self if not isinstance(one := found[case], FaultyCase)}
        self.faults = {case: one for case in self if isinstance(one := found[case], FaultyCase)}
        self.is_single = is_single  # one scan was given, not a folder or list that may hold more

    def only(self, names: Container[str]) -> Cases[T]:
        found: dict[str, T | FaultyCase] = {**self.sound, **self.faults}
        return Cases({case: one for case, one in found.items() if case in names}, is_single=self.is_single)

    def __getitem__(self, case: str) -> T:
        if case in self.faults:
            raise InputError(printable(self.faults[case].reason))
        return self.sound[case]

    def __contains__(self, case: object) -> bool:
        return case in self.sound or case in self.faults

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def files_in(cases: Mapping[str, Path] | Mapping[str, Sequence[Path]]) -> list[Path]:
    """The files of all cases, also of the faulty ones."""
    sound, faults = (cases.sound, cases.faults) if isinstance(cases, Cases) else (cases, {})
    groups = [*sound.values(), *(fault.files for fault in faults.values())]
    return [path for files in groups for path in ([files] if isinstance(files, Path) else files)]


@contextmanager
def naming_unless_named(scan: Path) -> Iterator[None]:
    """Put the scan's path before an `InputError` from the work on it, unless that has it already."""
    try:
        yield
    except InputError as error:
        raise InputError(
            str(error) if printable(scan) in str(error) else printable(f"{scan}: {error}")
        ) from None


def volumes_in(folder: Path) -> list[tuple[str, Path]]:
    """The stem and path of each scan file. A broken link counts, so that its case fails aloud."""
    with naming(folder):
        named = [(*split_ending(path.name), path) for path in visible(folder)]
    return [(composed(stem), path) for stem, ending, path in named if ending and not path.is_dir()]


def visible(folder: Path) -> list[Path]:
    names = sorted(path.name for path in folder.iterdir())
    return [folder / name for name in names if not name.startswith(".") and name != "__MACOSX"]


def composed(name: str) -> str:
    """One spelling for accents, which macOS and other systems store differently."""
    return unicodedata.normalize("NFC", name)


def refuse_overwriting(outputs: Iterable[PathLike], inputs: Iterable[PathLike]) -> None:
    """Raise if an output file is one of the inputs, or lies among a dataset's images or labels."""
    files = list(map(Path, inputs))
    # The inputs' own dataset may link to folders and files that bear other names.
    roots = {
        folder.parent for folder in {file.absolute().parent for file in files} if _belongs_to_dataset(folder)
    }
    folders = [folder for root in roots for folder in visible(root) if _belongs_to_dataset(folder)]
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
