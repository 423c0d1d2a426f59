"""Cross-validation folds, in the layout of nnU-Net's splits_final.json."""

import unicodedata
from collections.abc import Iterable

import numpy as np
from pydantic import BaseModel, ConfigDict

from vesselseg.errors import listed
from vesselseg.io.files import PathLike
from vesselseg.io.json_files import read_json

Splits = list[dict[str, list[str]]]

FOLDS = 5
_NNUNET_SEED = 12345


class _Fold(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    train: list[str]
    val: list[str]


def read_splits(path: PathLike) -> Splits:
    return [
        {part: [unicodedata.normalize("NFC", name) for name in names] for part, names in fold}
        for fold in read_json(path, list[_Fold])
    ]


def make_splits(case_names: Iterable[str]) -> Splits:
    """nnU-Net's five folds; one fold per case for two to four cases; no validation for a single one."""
    names = sorted(case_names)
    if len(names) < 2:
        return [{"train": names, "val": []}]
    order = np.random.RandomState(_NNUNET_SEED).permutation(len(names))
    held_out = [{names[index] for index in part} for part in np.array_split(order, min(FOLDS, len(names)))]
    return [{"train": [name for name in names if name not in val], "val": sorted(val)} for val in held_out]


def split_faults(splits: Splits, labelled_names: Iterable[str]) -> list[str]:
    """Each way in which the folds do not fit the labelled cases, as a sentence."""
    labelled = set(labelled_names)
    mentioned = {name for fold in splits for name in (*fold["train"], *fold["val"])}
    faults = []
    if unknown := mentioned - labelled:
        faults.append(f"The folds name cases that are not there or have no label: {listed(unknown)}.")
    if unused := labelled - mentioned:
        faults.append(f"No fold mentions these labelled cases: {listed(unused)}.")
    for number, fold in enumerate(splits):
        if both := set(fold["train"]) & set(fold["val"]):
            faults.append(f"Fold {number} both trains and validates on {listed(both)}.")
        if not fold["train"]:
            faults.append(f"Fold {number} has no training case.")
    return [
        f"splits_final.json: {fault} Correct the file, or delete it to get new folds." for fault in faults
    ]
