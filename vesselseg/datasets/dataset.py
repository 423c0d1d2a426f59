"""A training dataset: its channels, classes, cases and folds, and all that is wrong with its layout."""

import logging
import os
import re
from dataclasses import dataclass
from pathlib import Path

from vesselseg.datasets import plain_dataset
from vesselseg.datasets.dataset_json import DatasetJson, ListedCase
from vesselseg.datasets.splits import Splits, read_splits, split_faults
from vesselseg.errors import InputError, listed, unknown_name
from vesselseg.io.cases import masks_in, scans_in
from vesselseg.io.classes import Labels
from vesselseg.io.files import PathLike, printable
from vesselseg.io.formats.names import FaultyCase, faulty_case
from vesselseg.io.json_files import read_json

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Case:
    images: tuple[Path, ...]
    label: Path | None


@dataclass(frozen=True)
class Dataset:
    """`cases` leaves out those with missing or doubled files. `faults` covers them, and the `splits`."""

    name: str
    folder: Path
    channels: list[str]
    labels: Labels
    cases: dict[str, Case]
    splits: Splits | None
    faults: list[str]


def find_dataset(name_or_path: PathLike | int) -> Path:
    """The absolute path of a folder, or of the dataset with that number or name under $nnUNet_raw."""
    name = str(name_or_path)
    path = Path(name).expanduser()
    if path.name == "dataset.json" and path.is_file():
        path = path.parent
    if path.is_dir():
        return path.resolve() if path.name in ("", "..") else path.absolute()
    raw = Path(os.environ.get("nnUNet_raw", "")).expanduser()  # noqa: SIM112
    if not (raw.parts and raw.is_dir() and path.name == name):
        raise InputError(
            printable(
                f"There is no folder {name}. Give a dataset's folder, or set $nnUNet_raw to give its number."
            )
        )
    folders = sorted(folder.name for folder in raw.iterdir() if folder.is_dir())
    pattern = rf"Dataset0*{int(name)}(_.*)?" if name.isdecimal() else rf"(Dataset\d+_)?{re.escape(name)}"
    matches = (
        [name] if name in folders else [one for one in folders if re.fullmatch(pattern, one, re.IGNORECASE)]
    )
    if not matches:
        raise unknown_name(f"dataset in {raw} called", name, folders)
    if len(matches) > 1:
        raise InputError(f"{name} could be {' or '.join(matches)} in {raw}. Give the full name.")
    return (raw / matches[0]).absolute()


def load_dataset(name_or_path: PathLike | int, *, modality: str | None = None) -> Dataset:
    """Read nnU-Net's raw format, or plain images/ and labels/. Voxels are read only without a dataset.json.

    `modality` names the channels, separated by commas, and overrules dataset.json. An `InputError` means
    that channels or classes are unknown; every other fault is listed in the result.
    """
    folder = find_dataset(name_or_path)
    described = (
        read_json(folder / "dataset.json", DatasetJson) if (folder / "dataset.json").exists() else None
    )
    faults: list[str] = []
    if described and described.dataset:
        count = len(described.channel_names)
        cases = {name: _listed_case(name, case, folder, count) for name, case in described.dataset.items()}
    else:
        images, labels = _training_folders(folder)
        count = len(described.channel_names) if described else plain_dataset.count_channels(images, labels)
        cases = _paired_cases(images, labels, count, faults)
    _add_unlabelled(cases, folder / "imagesUn", count, faults)
    labelled = [name for name, case in cases.items() if case.label]
    if not labelled:
        faults.append(f"{folder} has no labelled case. `vesselseg annotate` helps to label the first ones.")
    splits = _checked_splits(folder / "splits_final.json", labelled, faults)
    cases = _sound_cases(cases, faults)
    channels = _channel_names(modality, described, cases, count)
    pairs = {name: (case.images[0], case.label) for name, case in cases.items() if case.label}
    classes = Labels(names=described.labels) if described else plain_dataset.find_classes(pairs)
    return Dataset(folder.name, folder, channels, classes, cases, splits, list(map(printable, faults)))


def _training_folders(folder: Path) -> tuple[Path, Path]:
    for images, labels in (("imagesTr", "labelsTr"), ("images", "labels")):
        if (folder / images).is_dir():
            if not (folder / labels).is_dir():
                raise InputError(printable(f"{folder} has {images}/ but no {labels}/. Put the labels there."))
            return folder / images, folder / labels
    raise InputError(
        printable(f"{folder} is not a dataset: it needs imagesTr/ and labelsTr/, or images/ and labels/.")
    )


def _paired_cases(images: Path, labels: Path, channels: int, faults: list[str]) -> dict[str, Case]:
    # Names such as case_0000 are settled by the other folder.
    scans = scans_in(images, channels=channels, known=masks_in(labels))
    masks = masks_in(labels, known=scans)
    faults += [
        f"{name}: The label {labels / name} has no image in {images}. Add the image, or remove the label."
        for name in masks
        if name not in scans
    ]
    if unlabelled := scans.keys() - masks.keys():
        logger.warning("Images with no label count as unlabelled: %s.", printable(listed(unlabelled)))
    return {name: Case(files, masks.get(name)) for name, files in scans.items()}


def _listed_case(name: str, case: ListedCase, folder: Path, channels: int) -> Case:
    def located(path: str) -> Path:
        return folder / os.path.expandvars(path)

    images, label = tuple(map(located, case.images)), located(case.label) if case.label else None
    if not re.fullmatch(r"[^./\\\0][^/\\\0]*", name):
        fault = "In dataset.json, a case's name must be usable as a file name. Rename it."
    elif len(images) != channels:
        fault = f"dataset.json lists {len(images)} images for it, and {channels} channels."
    elif missing := [str(path) for path in (*images, label) if path and not path.exists()]:
        fault = f"dataset.json lists files that do not exist: {', '.join(missing)}."
    else:
        return Case(images, label)
    return Case((faulty_case(fault, images),), label)


def _add_unlabelled(cases: dict[str, Case], folder: Path, channels: int, faults: list[str]) -> None:
    for name, files in (scans_in(folder, channels=channels) if folder.is_dir() else {}).items():
        if name in cases:
            faults.append(f"{name}: It is a training case and also lies in {folder}. Remove one of the two.")
        else:
            cases[name] = Case(files, None)


def _checked_splits(path: Path, labelled: list[str], faults: list[str]) -> Splits | None:
    try:
        splits = read_splits(path) if path.exists() else None
    except InputError as error:
        faults.append(str(error))
        return None
    faults += split_faults(splits, labelled) if splits is not None else []
    return splits


def _sound_cases(cases: dict[str, Case], faults: list[str]) -> dict[str, Case]:
    sound = {}
    for name, case in sorted(cases.items()):
        wrong = [path.fault for path in (*case.images, case.label) if isinstance(path, FaultyCase)]
        faults += [f"{name}: {fault}" for fault in wrong]
        if not wrong:
            sound[name] = case
    return sound


def _channel_names(
    modality: str | None, described: DatasetJson | None, cases: dict[str, Case], count: int
) -> list[str]:
    if modality:
        names = [name.strip() for name in modality.split(",")]
        if len(names) not in (1, count):
            raise InputError(f"--modality names {len(names)} channels, but the dataset has {count}.")
        return names * (count // len(names))
    if described:
        return described.channel_names
    return [
        plain_dataset.guess_channel_name([case.images[channel] for case in cases.values()])
        for channel in range(count)
    ]
