"""Which classes a mask holds, what they are called, and which of them are vessels to measure."""

import logging
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from vesselseg.errors import InputError, unknown_name
from vesselseg.geometry.grid import Grid
from vesselseg.io.classes import HIGHEST_CLASS, Labels
from vesselseg.io.files import PathLike, printable
from vesselseg.io.labels import as_labels, read_labels
from vesselseg.io.scans import Scan

logger = logging.getLogger(__name__)


def declared_labels(labels: Labels | PathLike) -> Labels:
    """The given classes, or those of the given dataset.json."""
    if isinstance(labels, Labels):
        return labels
    # Imported late: pydantic takes a tenth of a second, which masks without a dataset.json are spared.
    from vesselseg.datasets.dataset_json import DatasetJson
    from vesselseg.io.json_files import read_json

    return Labels(names=read_json(labels, DatasetJson).labels)


def read_classes(
    mask: Any,
    affine: np.ndarray | None,
    labels: Labels | PathLike | None,
    *,
    needs_zero: bool,
    onto: Grid | None = None,
) -> tuple[Scan, Labels | None]:
    """A label map and its classes: `labels`, or else those of a dataset.json beside the file or its folder.

    A dataset.json that only lies nearby may describe other masks. If it does not fit, it is passed over.
    """
    declared = None if labels is None else declared_labels(labels)
    if declared or affine is not None or not isinstance(mask, str | os.PathLike):
        return as_labels(mask, affine, labels=declared, onto=onto), declared
    folders = Path(os.path.normpath(Path(mask).absolute())).parents[:2]
    nearby = next((file for folder in folders if (file := folder / "dataset.json").is_file()), None)
    if nearby is None:
        return read_labels(mask, onto=onto, needs_zero=needs_zero), None
    declared = declared_labels(nearby)
    try:
        return read_labels(mask, labels=declared, onto=onto), declared
    except InputError as misfit:
        scan = read_labels(mask, onto=onto, needs_zero=needs_zero)
        if declared.ignore is not None and (scan.voxels == declared.ignore).any():
            raise
        logger.warning("%s does not name the classes. %s", printable(nearby), misfit)
        return scan, None


def vessels_of(mask: Scan, labels: Labels | None, chosen: Collection[int | str] | None) -> Scan:
    """The mask without the ignore label, and with only the `chosen` class numbers or names."""
    if chosen is None and (labels is None or labels.ignore is None):
        return mask
    known = labels.foreground if labels else {}
    numbers = []
    for one in known if chosen is None else [chosen] if isinstance(chosen, str) else chosen:
        if one in known or not isinstance(one, str) or one.isdecimal():
            numbers.append(known[str(one)] if one in known else int(one))
        elif known:
            raise unknown_name("class", one, known)
        else:
            raise InputError(f"No dataset.json names the class {one!r}. Give one, or the class's number.")
    is_vessel = np.isin(np.arange(HIGHEST_CLASS + 1), numbers)
    if labels and labels.ignore is not None:
        is_vessel[labels.ignore] = False
    return Scan(mask.voxels * is_vessel[mask.voxels], mask.grid)
