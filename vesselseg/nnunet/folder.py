"""A trained nnU-Net v2 model folder, read without nnU-Net."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from pydantic import BaseModel

from vesselseg.datasets.dataset_json import DatasetJson
from vesselseg.errors import InputError
from vesselseg.geometry.pieces import Pieces
from vesselseg.io.classes import Labels
from vesselseg.io.files import naming
from vesselseg.io.json_files import read_json
from vesselseg.io.model_paths import find_model_files
from vesselseg.nnunet.checkpoint import Header, read_checkpoint
from vesselseg.nnunet.networks import NnUNet
from vesselseg.nnunet.plans import read_configuration
from vesselseg.nnunet.preprocessing import NnUNetPreprocessing

logger = logging.getLogger(__name__)

_FINAL = "checkpoint_final.pth"
_POSTPROCESSING = "postprocessing.json"
_MOST_CLASSES = 255


@dataclass(frozen=True)
class NnUNetFolder:
    channels: Sequence[str]
    labels: Labels
    preprocessing: NnUNetPreprocessing
    patch_size: Sequence[int]
    mirror_axes: Sequence[int]
    networks: Sequence[NnUNet]
    keep_largest: Sequence[Sequence[int]]
    files: Sequence[Path]


class _Step(BaseModel, extra="forbid"):
    labels_or_regions: int | list[int]


class _Postprocessing(BaseModel):
    postprocessing_fns: list[Literal["remove_all_but_largest_component_from_segmentation"]]
    postprocessing_kwargs: list[_Step]


def read_nnunet_folder(model: Path, folds: Sequence[int | str] | None) -> NnUNetFolder:
    """`model` is the folder that holds plans.json, a fold's folder in it, or a checkpoint in that."""
    checkpoints = find_model_files(model, folds, name=_FINAL)
    fold = checkpoints[0].parent  # unresolved where it can be: a fold may be a link into another folder
    folder = (fold if fold.name.startswith("fold_") else fold.resolve()).parent
    plans_file, dataset_file = folder / "plans.json", folder / "dataset.json"
    if not (plans_file.is_file() and dataset_file.is_file()):
        raise InputError(f"{folder} lacks plans.json or dataset.json. Copy nnU-Net's whole model folder.")
    dataset = read_json(dataset_file, DatasetJson)
    labels = Labels(names=dataset.labels)
    channels, classes = len(dataset.channel_names), len(labels.foreground)
    if classes > _MOST_CLASSES:
        raise InputError(f"{dataset_file} has {classes} classes. Over {_MOST_CLASSES} are not supported.")

    read = [read_checkpoint(path) for path in checkpoints]
    header = read[0].header
    if any(checkpoint.header != header for checkpoint in read):
        raise InputError(f"The folds of {folder} differ in trainer or configuration. Choose some with -f.")
    configuration = read_configuration(plans_file, header.configuration)
    with naming(plans_file), torch.device("meta"):  # allocates nothing, whatever size the plans claim
        preprocessing = configuration.preprocessing(channels)
        networks = [configuration.network(channels, classes) for _ in read]
    for network, checkpoint, path in zip(networks, read, checkpoints, strict=True):
        with naming(path):
            _take_weights(network, checkpoint.weights, header)
    return NnUNetFolder(
        channels=dataset.channel_names,
        labels=labels,
        preprocessing=preprocessing,
        patch_size=configuration.patch_size,
        mirror_axes=sorted(header.inference_allowed_mirroring_axes or ()),
        networks=networks,
        keep_largest=_postprocessing(folder),
        files=[*checkpoints, plans_file, dataset_file, *folder.glob(_POSTPROCESSING)],
    )


def keep_largest_of(mask: np.ndarray, groups: Sequence[Sequence[int]]) -> np.ndarray:
    """nnU-Net's post-processing: of each group of classes in turn, only the largest piece stays."""
    for classes in groups:
        pieces = Pieces(np.isin(mask, classes))
        mask[pieces.mask(pieces.sizes < pieces.sizes.max(initial=0))] = 0
    return mask


def _take_weights(network: NnUNet, weights: dict[str, torch.Tensor], header: Header) -> None:
    try:
        network.take_weights(weights)
    except (RuntimeError, IndexError) as error:
        raise InputError(
            f"Its weights do not fit plans.json and dataset.json. If {header.trainer_name!r:.80} builds"
            f" its own network, that is not supported. {str(error).splitlines()[-1].strip():.200}"
        ) from None


def _postprocessing(folder: Path) -> list[list[int]]:
    if (folder / _POSTPROCESSING).is_file():
        steps = read_json(folder / _POSTPROCESSING, _Postprocessing).postprocessing_kwargs
        return [np.ravel(step.labels_or_regions).tolist() for step in steps]
    for found in folder.glob(f"crossval_results_*/{_POSTPROCESSING}"):
        logger.info("As in nnUNetv2_predict, %s is not applied. To apply it, copy it into %s.", found, folder)
    return []
