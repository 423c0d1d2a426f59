"""Which scan, reference and warnings belong to each prediction."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from vesselseg.datasets.finding import Sources, find_masks, find_scans, shown
from vesselseg.errors import InputError
from vesselseg.io.cases import Cases, files_in
from vesselseg.io.files import printable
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
    failed: dict[str, str]  # why a case has no clear files
    unpredicted: list[str]  # cases with a scan or a reference, but no prediction
    inputs: list[Path]


def pair_cases(scans: Sources, predictions: Sources, references: Sources | None) -> Pairing:
    """Match files by case name. A single file picks its case from a folder; single files always match."""
    masks = find_masks(predictions)
    images = find_scans(scans, channels=None, known=masks)
    truths = Cases[Path]({}) if references is None else find_masks(references)
    inputs = [*files_in(masks), *files_in(images), *files_in(truths)]
    images = _matched(images, scans, masks)
    if references is not None:
        truths = _matched(truths, references, masks)
    is_single = masks.is_single or images.is_single
    masks = masks.only(images) if images.is_single else masks
    faults = truths.faults | images.faults | masks.faults
    failed = {case: printable(fault.reason) for case, fault in faults.items() if case in masks}
    cases = {
        case: CaseFiles(masks[case], images[case][0] if case in images else None, truths.get(case))
        for case in masks
        if case not in failed
    }
    unpredicted = [] if is_single else sorted((images.keys() | truths.keys()) - masks.keys())
    return Pairing(cases, failed, unpredicted, inputs)


def stored_warnings(cases: Mapping[str, CaseFiles]) -> dict[str, list[str]]:
    """What `predict` or `draft` warned of for each case, from the table that they leave beside the masks."""
    import pandas as pd

    cells: dict[object, str] = {}
    for path in {files.prediction.parent / CASE_TABLE for files in cases.values()}:
        try:
            table = pd.read_csv(path, dtype=str, keep_default_na=False, usecols=["case", "warnings"])
            cells |= dict(zip(table["case"], table["warnings"], strict=True))
        except FileNotFoundError:
            continue
        except OSError, ValueError:
            logger.warning("%s is not as `predict` writes it, so its warnings are left out.", printable(path))
    texts = {case: cells.get(as_text(printable(case)), "").removeprefix("'") for case in cases}
    return {case: text.split(" | ") if text else [] for case, text in texts.items()}


def _matched[T](found: Cases[T], source: Sources, masks: Cases[Path]) -> Cases[T]:
    if masks.is_single and found.is_single:
        return Cases(dict(zip(masks, found.values(), strict=True)), is_single=True)
    if not found.keys() & masks.keys():
        raise InputError(
            printable(
                f"Nothing in {shown(source)} is named like a prediction: it has {next(iter(found))}, and "
                f"they have {next(iter(masks))}. Check the paths."
            )
        )
    return found
