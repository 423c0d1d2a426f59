"""Working out a new project's modality and classes, and holding an old one to its own."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from vesselseg.annotation.project.state import Setup
from vesselseg.datasets.dataset_json import DatasetJson
from vesselseg.datasets.plain_dataset import find_classes, guess_channel_name
from vesselseg.errors import InputError
from vesselseg.io.classes import Labels
from vesselseg.io.json_files import read_json, validate


def settle_setup(
    stored: Setup | None,
    scans: Mapping[str, Path],
    labels: Mapping[str, Path],
    *,
    classes: Sequence[str],
    modality: str | None,
    own_masks: bool,
    brain_mask: str | None,
    channel: int | str | None = None,
) -> Setup:
    if len(set(classes)) < len(classes):
        raise InputError(f"--classes names a class twice: {' '.join(classes)}.")
    names = {name: value for value, name in enumerate(classes, 1)}
    named = _with_ignore(validate(Labels, {"names": names}, "--classes")) if classes else None
    if stored is None:
        return Setup(
            modality=modality or _modality_of(list(scans.values()), channel),
            labels=named or _with_ignore(_classes_of(scans, labels)),
            own_masks=own_masks,
            brain_mask=brain_mask,
        )
    flags = {
        "--modality": (modality, stored.modality),
        "--classes": (named, stored.labels),
        "--mask": (own_masks, stored.own_masks),
        "--brain-mask": (brain_mask, stored.brain_mask),
    }
    if changed := [flag for flag, (given, kept) in flags.items() if given and given != kept]:
        raise InputError(
            f"The project was not started with this {' and '.join(changed)}, and all its labels must agree."
            " Leave that out, or start another project."
        )
    return stored


def _with_ignore(labels: Labels) -> Labels:
    return Labels(names={"ignore": max(labels.names.values()) + 1} | labels.names)


def _description_beside(file: Path) -> DatasetJson | None:
    """The dataset.json of the dataset whose images or labels `file` is among."""
    folder = file.absolute().parent
    path = folder.parent / "dataset.json"
    is_in_dataset = folder.name.startswith(("images", "labels")) and path.exists()
    return read_json(path, DatasetJson) if is_in_dataset else None


def _modality_of(scans: Sequence[Path], channel: int | str | None) -> str:
    described = _description_beside(scans[0])
    return described.channel_names[0] if described else guess_channel_name(scans, channel)


def _classes_of(scans: Mapping[str, Path], labels: Mapping[str, Path]) -> Labels:
    if labels and (described := _description_beside(next(iter(labels.values())))):
        return Labels(names=described.labels)
    return find_classes({case: (scans[case], label) for case, label in labels.items() if case in scans})
