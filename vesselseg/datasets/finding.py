"""Finding the cases among files, folders and patterns, and naming them."""

import logging
import os
import re
import shlex
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from pathlib import Path

from vesselseg.datasets.contents import (
    Contents,
    Entry,
    is_scan_folder,
    scans_at_top,
    scans_under,
    warn_of_deeper,
    warn_of_unread,
)
from vesselseg.datasets.patterns import (
    ANGIOGRAM_WORD,
    LABEL_WORD,
    SCAN_WORD,
    is_pattern,
    matches,
    names_cases,
)
from vesselseg.errors import InputError, listed
from vesselseg.io.cases import Cases, FaultyCase, composed, visible, volumes_in
from vesselseg.io.files import PathLike, naming, printable
from vesselseg.io.formats.registry import FORMAT_NAMES, find_format, split_ending

logger = logging.getLogger(__name__)

Sources = PathLike | Sequence[PathLike]  # files, folders and patterns

CHANNEL_SUFFIX = re.compile(r"(.+)_([0-9]{4})", re.DOTALL)
_MOST_LIKELY_CHANNELS = 5


def find_scans(
    sources: Sources, *, channels: int | None = 1, known: Container[str] = ()
) -> Cases[tuple[Path, ...]]:
    """Find each case's files, as docs/inputs.md describes.

    Parameters
    ----------
    sources : path or list of paths
        Files, folders of slices, folders of scans, and patterns such as "{case}/ct.nii.gz".
    channels : int or None
        The files that a case needs: CASE_0000, CASE_0001 and so on, or one from each of as many patterns.
        With None, a case may have any number.
    known : container of str
        Case names from elsewhere. They settle whether four digits count channels or cases.

    Returns
    -------
    Cases
        The files in channel order. A case with a missing, surplus or doubled file fails when it is looked up.
    """
    paths = as_paths(sources)
    if channels and 1 < channels == len(paths) and all(map(names_cases, paths)):
        found = [channel_entries(_matching(path), number) for number, path in enumerate(paths)]
        return group_scans([entry for entries in found for entry in entries], channels)
    entries, named = _entries(paths, labels=False, channels=channels or 1)
    exact = {stem for stem, _ in entries if stem in known or (stem in named and channels == 1)}
    return group_scans(entries, channels, exact, known=known, is_single=_is_single(paths, entries))


def find_masks(sources: Sources, *, known: Container[str] = ()) -> Cases[Path]:
    """Find each case's label map. The arguments are those of `find_scans`."""
    paths = as_paths(sources)
    entries, _ = _entries(paths, labels=True, channels=1)
    return group_masks(entries, known, is_single=_is_single(paths, entries))


def as_paths(sources: Sources) -> list[Path]:
    paths = [Path(one) for one in ([sources] if isinstance(sources, str | os.PathLike) else sources)]
    if not paths:
        raise InputError("The list of files is empty.")
    return paths


def shown(sources: Sources) -> str:
    """The sources as a message names them."""
    return printable(listed(map(str, as_paths(sources)), 3))


def entries_in(folder: Path) -> list[Entry]:
    """The scans at the top of a folder. A warning names what looks like one and cannot be read."""
    with naming(folder):
        entries = scans_at_top(folder)
        warn_of_unread(visible(folder), (path for _, path in entries))
        return entries


def pattern_entries(pattern: Path, root: Path = Path()) -> list[Entry]:
    """The scans that fit a pattern, named by its placeholders."""
    found = matches(pattern, root)
    entries = [(case, path) for case, path in found if find_format(path) or _is_folder_of_one(path)]
    warn_of_unread((path for _, path in found), (path for _, path in entries))
    return entries


def channel_entries(entries: Iterable[Entry], number: int) -> list[Entry]:
    return [(f"{case}_{number:04d}", path) for case, path in entries]


def group_scans(
    entries: Sequence[Entry],
    channels: int | None,
    exact: Container[str] = (),
    *,
    known: Container[str] = (),
    is_single: bool = False,
) -> Cases[tuple[Path, ...]]:
    """Gather the channels of each case. The names in `exact` are cases, whatever they end in."""
    files: dict[str, dict[int, list[Path]]] = defaultdict(lambda: defaultdict(list))
    numbers = _numbers_by_prefix(stem for stem, _ in entries if stem not in exact)
    for stem, path in entries:
        named = None if stem in exact else CHANNEL_SUFFIX.fullmatch(stem)
        is_known = named and channels is None and named[1] in known and 0 in numbers[named[1]]
        if named and ((channels or 1) > 1 or is_known or _count_channels(numbers[named[1]])):
            files[named[1]][int(named[2])].append(path)
        else:
            files[stem][0].append(path)
    found = {case: _in_channel_order(case, own, channels or len(own)) for case, own in files.items()}
    return Cases(found, is_single=is_single)


def group_masks(
    entries: Sequence[Entry], known: Container[str] = (), *, is_single: bool = False
) -> Cases[Path]:
    """A `known` case name keeps its _0000."""
    files: dict[str, list[Path]] = defaultdict(list)
    numbers = _numbers_by_prefix(stem for stem, _ in entries)
    for stem, path in entries:
        short = stem.removesuffix("_0000")
        files[short if numbers.get(short) == {0} and stem not in known else stem].append(path)
    found: dict[str, Path | FaultyCase] = {
        case: paths[0] if len(paths) == 1 else FaultyCase(_doubled(case, paths), paths)
        for case, paths in files.items()
    }
    return Cases(found, is_single=is_single)


def _entries(sources: list[Path], *, labels: bool, channels: int) -> tuple[list[Entry], set[str]]:
    """All that the sources give, each path once, and the names that come from placeholders."""
    by_pattern: dict[Path, str] = {}
    by_name: dict[Path, str] = {}
    given = set(sources)
    for source in sources:
        if names_cases(source):
            by_pattern |= {path: _with_channel(case, path, channels) for case, path in _matching(source)}
            continue
        for one in [path for _, path in _matching(source)] if is_pattern(source) else [source]:
            found = _in_folder(one, labels, channels, given) if one.is_dir() else _of_file(one, channels)
            by_name |= {path: stem for stem, path in found}
    once = {os.path.abspath(path): (stem, path) for path, stem in by_name.items()}  # noqa: PTH100
    entries = _told_apart([entry for entry in once.values() if entry[1] not in by_pattern], channels)
    return [*entries, *((case, path) for path, case in by_pattern.items())], set(by_pattern.values())


def _matching(pattern: Path) -> list[Entry]:
    entries = pattern_entries(pattern)
    if not names_cases(pattern):  # as in a shell, it may also fit folders of scans
        taken = {path for _, path in entries}
        entries += [one for one in matches(pattern) if one[1] not in taken and _has_files(one[1])]
    if not entries:
        raise InputError(printable(f"No scan fits the pattern {pattern}. Check it, from the current folder."))
    return entries


def _has_files(path: Path) -> bool:
    return path.is_dir() and bool(volumes_in(path))


def _is_folder_of_one(path: Path) -> bool:
    return path.is_dir() and is_scan_folder(path)


def _with_channel(case: str, path: Path, channels: int) -> str:
    named = CHANNEL_SUFFIX.fullmatch(split_ending(path.name)[0]) if channels > 1 else None
    return f"{case.removesuffix(f'_{named[2]}')}_{named[2]}" if named else case


def _of_file(path: Path, channels: int) -> list[Entry]:
    """A file brings its sibling channels."""
    with naming(path):
        path.stat()
    stem, ending = split_ending(path.name)
    stem = composed(stem if ending else path.stem)
    if channels == 1 or not (named := CHANNEL_SUFFIX.fullmatch(stem)):
        return [(stem, path)]
    siblings = [one for one in volumes_in(path.parent) if one[0] != stem and one[0][:-5] == named[1]]
    return [(stem, path), *(one for one in siblings if CHANNEL_SUFFIX.fullmatch(one[0]))]


def _in_folder(folder: Path, labels: bool, channels: int, given: Container[Path]) -> list[Entry]:
    entries = entries_in(folder)
    if not entries:
        return _found_deeper(folder, labels, channels)
    if not labels:
        warn_of_deeper(folder, {path for _, path in entries}, given)
    elif any(path.is_file() for _, path in entries):  # DICOM far below label maps is an export of them
        entries = [(stem, path) for stem, path in entries if path.is_file() or find_format(path)]
    if channels > 1 or entries[-1][1] == folder:
        return entries
    inner = [one for _, path in entries if path.is_dir() for one in scans_under(path)]
    paths = [*(path for _, path in entries if not path.is_dir()), *inner]
    if any(LABEL_WORD.search("/".join(path.parts[len(folder.parts) :])) for path in paths):
        found = _of_one_role(folder, Contents.of(folder, paths), entries, labels)
        if found != entries:
            return found
    if unread := [str(path) for path in inner if not (path.is_dir() and find_format(path))]:
        logger.warning("Not read, as their folders hold DICOM: %s.", printable(listed(unread, 100)))
    return entries


def _of_one_role(folder: Path, contents: Contents, entries: list[Entry], labels: bool) -> list[Entry]:
    """Where scans lie beside their labels, the one or the other."""
    pairs = contents.pairs()
    if labels:  # the others might be masks too, unless they say that they are scans
        is_clear = len(contents.labels) == 1 and all(map(SCAN_WORD.search, contents.scans))
        return _taken(folder, contents, pairs[0][1]) if pairs and is_clear else entries
    if pairs and len(contents.scans) == 1 and len({label for _, label in pairs}) == len(contents.labels):
        return _taken(folder, contents, pairs[0][0])
    others = {path for _, label in pairs for path in contents.labels[label].values()}
    if contents.scans:  # a folder such as MASKS_DICOM, but not a patient's GT01
        folders = (path for stem, path in entries if path.is_dir() and not re.search("[0-9]", stem))
        others |= {path for path in folders if LABEL_WORD.search(path.name)}
    if left_out := [path.name for _, path in entries if path in others]:
        message = "%s: These are named like labels, and are not read as scans: %s."
        logger.warning(message, printable(folder), printable(listed(left_out, 100)))
    return [(stem, path) for stem, path in entries if path not in others]


def _found_deeper(folder: Path, labels: bool, channels: int) -> list[Entry]:
    """The files of the one pattern that can be meant."""
    contents = Contents.of(folder, scans_under(folder))
    fitting = list(contents.labels if labels else contents.scans)
    if not labels:
        fitting = [pattern for pattern in fitting if ANGIOGRAM_WORD.search(pattern)] or fitting
    if len(fitting) == 1 and channels == 1:
        return _taken(folder, contents, fitting[0])
    if not (groups := contents.scans | contents.labels):
        raise InputError(printable(f"{folder} holds no scans or masks. Give {FORMAT_NAMES}."))
    likeliest = max(fitting or groups, key=lambda pattern: len(groups[pattern]))
    example = shlex.quote(str(folder / (Path(likeliest).parent if channels > 1 else likeliest)))
    raise InputError(
        printable(
            f"{folder} holds its files deeper: {contents.described()}. "
            f"Give the folder or the pattern of those to be read, such as {example}."
        )
    )


def _taken(folder: Path, contents: Contents, pattern: str) -> list[Entry]:
    groups = contents.scans | contents.labels
    cases = groups.pop(pattern)
    others = Contents(groups, {}).described()
    message = f"{folder}: Reading {pattern} ({len(cases)})." + (f" Not read: {others}." if others else "")
    logger.warning("%s", printable(message))
    return [(case or split_ending(path.name)[0], path) for case, path in cases.items()]


def _told_apart(entries: list[Entry], channels: int) -> list[Entry]:
    """Scans of one name in several folders are named after those folders too."""

    def case_of(stem: str) -> str:
        named = CHANNEL_SUFFIX.fullmatch(stem)
        return named[1] if named and channels > 1 else stem

    folders: dict[str, set[tuple[str, ...]]] = defaultdict(set)
    places = [Path(os.path.abspath(path)).parent.parts for _, path in entries]  # noqa: PTH100
    for (stem, _), place in zip(entries, places, strict=True):
        folders[case_of(stem)].add(place)
    shared = {case: set.intersection(*map(set, some)) for case, some in folders.items()}
    return [
        ("_".join([*(composed(part) for part in place[1:] if part not in shared[case_of(stem)]), stem]), path)
        for (stem, path), place in zip(entries, places, strict=True)
    ]


def _is_single(sources: list[Path], entries: list[Entry]) -> bool:
    return len(sources) == 1 and (sources[0].is_file() or [path for _, path in entries] == sources)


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


def _in_channel_order(
    case: str, files: dict[int, list[Path]], channels: int
) -> tuple[Path, ...] | FaultyCase:
    paths = [path for channel in sorted(files) for path in files[channel]]
    if doubled := next((same for same in files.values() if len(same) > 1), None):
        return FaultyCase(_doubled(case, doubled), paths)
    if sorted(files) == list(range(channels)):
        return tuple(paths)
    wanted = ", ".join(f"{case}_{channel:04d}" for channel in range(channels))
    return FaultyCase(
        f"{paths[0].parent} holds {', '.join(path.name for path in paths)}, but the case needs exactly "
        f"one file for each channel: {wanted}. If these are separate cases, add _0000 to each name.",
        paths,
    )


def _doubled(case: str, paths: list[Path]) -> str:
    return f"{' and '.join(map(str, paths))} are the same case, {case}. Remove or rename all but one."
