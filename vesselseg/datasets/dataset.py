"""A training dataset: its channels, classes, cases and folds, and all that is wrong with its layout."""

import logging
import os
import re
from collections.abc import Container
from dataclasses import dataclass, field
from pathlib import Path

from vesselseg.datasets import plain_dataset
from vesselseg.datasets.dataset_json import DatasetJson, ListedCase
from vesselseg.datasets.finding import entries_in, group_scans
from vesselseg.datasets.layout import Layout, pair_files, with_places
from vesselseg.datasets.splits import Splits, read_splits, split_faults
from vesselseg.errors import InputError, listed, unknown_name
from vesselseg.io.cases import Cases, FaultyCase
from vesselseg.io.classes import Labels
from vesselseg.io.files import PathLike, printable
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
    layout: Layout = field(default_factory=Layout)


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


def load_dataset(
    name_or_path: PathLike | int, *, modality: str | None = None, layout: Layout | None = None
) -> Dataset:
    """Find a dataset's cases, channels and classes. Voxels are read only without a dataset.json.

    Parameters
    ----------
    name_or_path : path, str or int
        Its folder, or its number or name under $nnUNet_raw.
    modality : str, optional
        The channels' names, separated by commas. They overrule dataset.json.
    layout : Layout, optional
        Where its files lie, if not in nnU-Net's or the plain folders, and how to read them.

    Returns
    -------
    Dataset
        With its faults listed. An `InputError` means that cases, channels or classes are unknown.
    """
    folder, layout = find_dataset(name_or_path), layout or Layout()
    described = (
        read_json(folder / "dataset.json", DatasetJson) if (folder / "dataset.json").exists() else None
    )
    faults: list[str] = []
    if described and described.dataset and not layout.images:
        count = len(described.channel_names)
        scans, masks = _listed_cases(described.dataset, folder, count)
    else:
        layout = with_places(layout, folder)
        scans, masks, count = pair_files(folder, layout, len(described.channel_names) if described else None)
        _check_pairs(scans, masks, faults)
    cases = {
        name: Case(files, masks.get(name)) for name, files in scans.sound.items() if name not in masks.faults
    }
    faults += [f"{name}: {fault.reason}" for side in (scans, masks) for name, fault in side.faults.items()]
    cases |= _unlabelled_cases(folder / "imagesUn", count, scans, faults)
    cases = dict(sorted(cases.items()))
    labelled = [name for name in scans if name in masks]
    if not labelled:
        faults.append(f"{folder} has no labelled case. `vesselseg annotate` helps to label the first ones.")
    splits = _checked_splits(folder / "splits_final.json", labelled, faults)
    channels = _channel_names(modality, described, cases, count, layout.channel)
    pairs = {name: (case.images[0], case.label) for name, case in cases.items() if case.label}
    classes = Labels(described.labels) if described else plain_dataset.find_classes(pairs, layout.background)
    return Dataset(
        folder.name, folder, channels, classes, cases, splits, list(map(printable, faults)), layout
    )


def _check_pairs(scans: Cases[tuple[Path, ...]], masks: Cases[Path], faults: list[str]) -> None:
    faults += [
        f"{name}: The label {path} has no image. Add the image, or remove the label."
        for name, path in masks.sound.items()
        if name not in scans
    ]
    if unlabelled := scans.keys() - masks.keys():
        logger.warning("Images with no label count as unlabelled: %s.", printable(listed(unlabelled)))


def _listed_cases(
    listing: dict[str, ListedCase], folder: Path, channels: int
) -> tuple[Cases[tuple[Path, ...]], Cases[Path]]:
    def located(path: str) -> Path:
        return folder / os.path.expandvars(path)

    masks = {name: located(case.label) for name, case in listing.items() if case.label}
    scans: dict[str, tuple[Path, ...] | FaultyCase] = {}
    for name, case in listing.items():
        images, fault = tuple(map(located, case.images)), None
        if not re.fullmatch(r"[^./\\\0][^/\\\0]*", name):
            fault = "In dataset.json, a case's name must be usable as a file name. Rename it."
        elif len(images) != channels:
            fault = f"dataset.json lists {len(images)} images for it, and {channels} channels."
        elif missing := [str(path) for path in (*images, masks.get(name)) if path and not path.exists()]:
            fault = f"dataset.json lists files that do not exist: {', '.join(missing)}."
        scans[name] = FaultyCase(fault, images) if fault else images
    return Cases(scans), Cases(masks)


def _unlabelled_cases(
    folder: Path, channels: int, taken: Container[str], faults: list[str]
) -> dict[str, Case]:
    found = group_scans(entries_in(folder) if folder.is_dir() else [], channels)
    for name in found:
        if name in taken:
            faults.append(f"{name}: It is a training case and also lies in {folder}. Remove one of the two.")
        elif name in found.faults:
            faults.append(f"{name}: {found.faults[name].reason}")
    return {name: Case(files, None) for name, files in found.sound.items() if name not in taken}


def _checked_splits(path: Path, labelled: list[str], faults: list[str]) -> Splits | None:
    try:
        splits = read_splits(path) if path.exists() else None
    except InputError as error:
        faults.append(str(error))
        return None
    faults += split_faults(splits, labelled) if splits is not None else []
    return splits


def _channel_names(
    modality: str | None,
    described: DatasetJson | None,
    cases: dict[str, Case],
    count: int,
    channel: int | str | None,
) -> list[str]:
    if modality:
        names = [name.strip() for name in modality.split(",")]
        if len(names) not in (1, count):
            raise InputError(f"--modality names {len(names)} channels, but the dataset has {count}.")
        return names * (count // len(names))
    if described:
        return described.channel_names
    return [
        plain_dataset.guess_channel_name([case.images[index] for case in cases.values()], channel)
        for index in range(count)
    ]
