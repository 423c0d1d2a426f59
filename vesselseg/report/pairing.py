"""Which scan, reference and warnings belong to each prediction."""

import logging
from collections.abc import Container, Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from vesselseg.errors import InputError
from vesselseg.io.cases import CHANNEL_SUFFIX, find_masks, find_scans, scans_in
from vesselseg.io.files import PathLike, printable
from vesselseg.io.formats.names import split_ending
from vesselseg.io.mask_records import CASE_TABLE
from vesselseg.io.tables import as_text

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class CaseFiles:
    prediction: Path
    scan: Path | None
    reference: Path | None


@dataclass(frozen=True)
class Pairing:
    cases: dict[str, CaseFiles]
    unpredicted: list[str]  # cases with a scan or a reference, but no prediction
    inputs: list[Path]


def pair_cases(scans: PathLike, predictions: PathLike, references: PathLike | None) -> Pairing:
    """Match files by case name. A single file picks its case from a folder; single files always match."""
    masks = find_masks(predictions)
    images = _first_channels(Path(scans), masks)
    truths = {} if references is None else find_masks(references)
    inputs = [*masks.values(), *images.values(), *truths.values()]
    is_single = Path(predictions).is_file()
    images = _matched(images, scans, masks, is_single)
    if references is not None:
        truths = _matched(truths, references, masks, is_single)
    if Path(scans).is_file():
        masks, is_single = {case: masks[case] for case in images}, True
    cases = {case: CaseFiles(mask, images.get(case), truths.get(case)) for case, mask in masks.items()}
    unpredicted = [] if is_single else sorted((images.keys() | truths.keys()) - masks.keys())
    return Pairing(cases, unpredicted, inputs)


def stored_warnings(cases: Mapping[str, CaseFiles]) -> dict[str, list[str]]:
    """What `predict` or `draft` warned of for each case, from the table that they leave beside the masks."""
    cells: dict[object, str] = {}
    for path in {files.prediction.parent / CASE_TABLE for files in cases.values()}:
        try:
            table = pd.read_csv(path, dtype=str, keep_default_na=False, usecols=["case", "warnings"])
            cells |= dict(zip(table["case"], table["warnings"], strict=True))
        except FileNotFoundError:
            continue
        except (OSError, ValueError):
            logger.warning("%s is not as `predict` writes it, so its warnings are left out.", printable(path))
    texts = {case: cells.get(as_text(printable(case)), "").removeprefix("'") for case in cases}
    return {case: text.split(" | ") if text else [] for case, text in texts.items()}


def _first_channels(source: Path, known: Container[str]) -> dict[str, Path]:
    """Asked for one channel, the search calls a case with more faulty, and lists its files after that."""
    found = (source.is_dir() and scans_in(source, known=known)) or find_scans(source)
    firsts: dict[str, Path] = {}
    for case, (first, *files) in found.items():
        stems = [split_ending(file.name)[0] for file in files]
        are_channels = stems and [stem[-5:] for stem in stems] == [f"_{n:04d}" for n in range(len(stems))]
        named = None if case in known else CHANNEL_SUFFIX.fullmatch(case)
        if named and named[1] in known and f"{named[1]}_0000" in found:  # many channels pass for cases
            firsts.setdefault(named[1], found[f"{named[1]}_0000"][0])
        else:
            firsts[case] = files[0] if are_channels else first
    return firsts


def _matched(
    found: dict[str, Path], source: PathLike, masks: Mapping[str, Path], is_single: bool
) -> dict[str, Path]:
    if is_single and len(found) == 1 and Path(source) in found.values():
        return dict(zip(masks, found.values(), strict=True))
    if not found.keys() & masks.keys():
        raise InputError(
            printable(
                f"Nothing in {source} is named like a prediction: it has {next(iter(found))}, and they have "
                f"{next(iter(masks))}. Check the paths."
            )
        )
    return found
