"""Where a dataset's scans and labels lie, and which of them belong together."""

import logging
import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import multimode
from typing import Any

from pydantic import BaseModel, ConfigDict, NonNegativeInt

from vesselseg.datasets.contents import Contents, Entry, scans_under
from vesselseg.datasets.finding import (
    CHANNEL_SUFFIX,
    as_paths,
    channel_entries,
    entries_in,
    group_masks,
    group_scans,
    pattern_entries,
)
from vesselseg.datasets.patterns import ANGIOGRAM_WORD, VESSEL_WORD, is_pattern, with_case
from vesselseg.errors import InputError
from vesselseg.io.cases import Cases, composed
from vesselseg.io.files import PathLike, naming, printable, write_json
from vesselseg.io.formats.registry import split_ending
from vesselseg.io.json_files import read_json, validate

logger = logging.getLogger(__name__)

LAYOUT_FILE = "layout.json"
_USUAL_FOLDERS = (("imagesTr", "labelsTr"), ("images", "labels"))


class Layout(BaseModel):
    """What the user said of a dataset's files. It is kept in the work folder, for the later commands."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    images: list[str] = []  # a pattern or folder per channel, relative to the dataset
    labels: str | None = None
    channel: int | str | None = None  # to take from files that hold several
    background: NonNegativeInt = 0  # its value in the label files

    @classmethod
    def stored_in(cls, work_folder: Path) -> Layout:
        path = work_folder / LAYOUT_FILE
        return read_json(path, cls) if path.exists() else cls()

    def updated(
        self, *, images: PathLike | Sequence[PathLike] | None, labels: PathLike | None, **more: Any
    ) -> Layout:
        """With the options of `plan_and_preprocess` that are not None."""
        places = {"images": images and list(map(str, as_paths(images))), "labels": labels and str(labels)}
        given = {name: value for name, value in (places | more).items() if value is not None}
        return validate(Layout, self.model_dump() | given, "The options")

    def store_in(self, work_folder: Path) -> None:
        if self != Layout.stored_in(work_folder):
            write_json(work_folder / LAYOUT_FILE, self.model_dump())


def pair_files(
    folder: Path, layout: Layout, channels: int | None
) -> tuple[Cases[tuple[Path, ...]], Cases[Path], int]:
    """The dataset's scans and labels by case, and the number of `channels`, which the files may settle.

    The `layout` is one from `with_places`.
    """
    images, labels = (layout.images, layout.labels) if layout.labels else _usual_folders(folder)[0]
    by_channel = [_entries(folder, pattern) for pattern in images]
    masks = _entries(folder, labels)
    places = list(zip((labels, *images), (masks, *by_channel), strict=True))
    if all([path for _, path in entries] == [folder / place] for place, entries in places):
        case = by_channel[0][0][0]  # one scan and its label, whatever their names
        masks, *by_channel = ([(case, folder / place)] for place, _ in places)
    *by_channel, masks = _without_overlap([*by_channel, masks])
    if len(images) > 1:
        scans = [one for number, entries in enumerate(by_channel) for one in channel_entries(entries, number)]
        channels = channels or len(images)
    else:
        scans = by_channel[0]
        channels = channels or _count_channels(scans, masks)
    # Names such as case_0000 are settled by the other side.
    cases = group_scans(scans, channels, () if len(images) > 1 else group_masks(masks))
    return cases, group_masks(masks, cases), channels


def _entries(folder: Path, place: str) -> list[Entry]:
    path = folder / place
    if is_pattern(Path(place)) and not path.exists():
        if entries := pattern_entries(Path(with_case(place)), folder):
            return entries
        found = Contents.of(folder, scans_under(folder)).described() or "no scans"
        raise InputError(printable(f"No scan in {folder} fits the pattern {place}. It holds {found}."))
    with naming(path):
        path.stat()
    return entries_in(path) if path.is_dir() else [(composed(split_ending(path.name)[0]), path)]


def _without_overlap(groups: list[list[Entry]]) -> list[list[Entry]]:
    """`a_seg.nii` fits {case}.nii and {case}_seg.nii. It belongs to the pattern that says more of it."""
    lengths: dict[Path, list[int]] = {}
    for case, path in (entry for entries in groups for entry in entries):
        lengths.setdefault(path, []).append(len(case))
    if shared := [path for path, some in lengths.items() if some.count(min(some)) > 1]:
        raise InputError(
            printable(f"{shared[0]} fits two of --images and --labels. Make them tell it apart.")
        )
    return [[(case, path) for case, path in entries if len(case) == min(lengths[path])] for entries in groups]


def _count_channels(scans: list[Entry], masks: list[Entry]) -> int:
    """The most usual number of numbered files that share the name of a label."""
    labelled = {stem for stem, _ in masks}
    numbered = map(CHANNEL_SUFFIX.fullmatch, {stem for stem, _ in scans} - labelled)
    files = Counter(named[1] for named in numbered if named and named[1] in labelled)
    return max(multimode(files.values()), default=1)


def _usual_folders(folder: Path) -> list[tuple[list[str], str]]:
    return [
        ([one], other)
        for one, other in _USUAL_FOLDERS
        if (folder / one).is_dir() and (folder / other).is_dir()
    ]


def with_places(layout: Layout, folder: Path) -> Layout:
    """Without patterns or the usual folders, it gets the only two patterns that the files allow."""
    if bool(layout.images) != bool(layout.labels):
        raise InputError("--images and --labels go together. Give both.")
    if layout.labels or _usual_folders(folder):
        return layout
    contents = Contents.of(folder, scans_under(folder))
    pairs = contents.pairs()
    pairs = [pair for pair in pairs if ANGIOGRAM_WORD.search(pair[0])] or pairs
    others = [one for one in contents.scans if not pairs or not ANGIOGRAM_WORD.search(pairs[0][0])]
    if len(pairs) == len(contents.labels) == 1 and len(others) <= 1:
        logger.warning("Taking %s as the scans and %s as their labels.", *map(printable, pairs[0]))
        return layout.model_copy(update={"images": [pairs[0][0]], "labels": pairs[0][1]})
    for images, labels in _USUAL_FOLDERS:
        if (folder / images).is_dir() and not contents.labels:
            raise InputError(printable(f"{folder} has {images}/ but no {labels}/. Put the labels there."))
    raise InputError(printable(_how_to_pair(folder, contents, pairs)))


def _how_to_pair(folder: Path, contents: Contents, pairs: list[tuple[str, str]]) -> str:
    groups = contents.scans | contents.labels
    if not groups:
        return f"{folder} is not a dataset: it needs imagesTr/ and labelsTr/, or images/ and labels/."
    example, found = (next(iter(groups)), "PATTERN"), contents.described()
    alike = Contents(groups, groups).pairs()
    pairs = pairs or [(one, other) for one, other in alike if one != other and VESSEL_WORD.search(other)]
    if pairs:
        example = max(pairs, key=lambda pair: len(groups[pair[0]].keys() & groups[pair[1]].keys()))
    elif contents.labels and sum(map(len, contents.scans.values())) == 1:
        scan, *labels = (
            path.relative_to(folder).as_posix() for one in groups.values() for path in one.values()
        )
        example, found = (scan, labels[0]), ", ".join([scan, *labels[:20]])
    return (
        f"{folder} is not a dataset with images/ and labels/. It holds {found}. With no labels yet, start "
        "with `vesselseg annotate start`. Else say which are the scans and which their labels, as in:\n"
        f"  --images {shlex.quote(example[0])} --labels {shlex.quote(example[1])}"
    )
