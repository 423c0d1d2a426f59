"""From model files to a `Model`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch

from vesselseg.errors import InputError
from vesselseg.inference.device import choose_device, choose_dtype, move_to
from vesselseg.inference.model import Model
from vesselseg.inference.model_file import ModelCard, read_card, read_network
from vesselseg.inference.postprocessing import for_ensemble
from vesselseg.inference.predictor import Predictor
from vesselseg.io.files import PathLike
from vesselseg.io.model_paths import find_model_files
from vesselseg.networks.base import Network
from vesselseg.preprocessing.prepare import prepare


def ready_predictor(
    networks: Sequence[Network],
    classes: int,
    patch_size: Sequence[int],
    device: torch.device,
    dtype: torch.dtype,
) -> Predictor:
    """Takes the networks over: they are folded and moved."""
    for network in networks:
        network.eval().fold()
        move_to(network.requires_grad_(False), device)
    return Predictor(networks, classes, patch_size, device, dtype)


def load_model(
    model: PathLike,
    folds: Sequence[int | str] | None = None,
    *,
    device: str = "auto",
    mirror: bool | None = None,
    precision: str = "auto",
) -> Model:
    """Load a run's folder, a fold's folder, a model file or an nnU-Net model folder. Folds form an ensemble.

    `mirror` also averages over mirror images, where training allowed them. `precision` is "auto" or "fp32".
    """
    chosen = choose_device(device)
    files = find_model_files(model, folds)
    cards = [read_card(path) for path in files]
    card = cards[0]
    for path, other in zip(files, cards, strict=True):
        if differing := _differences(card, other):
            raise InputError(f"{files[0]} and {path} differ in {differing}. Choose folds that match with -f.")
    networks = [read_network(path, own) for path, own in zip(files, cards, strict=True)]
    classes = len(card.labels.foreground)
    predictor = ready_predictor(networks, classes, card.patch_size, chosen, choose_dtype(precision, chosen))
    return Model(
        channels=card.channels,
        labels=card.labels,
        prepare=partial(prepare, settings=card.preprocessing),
        predictor=replace(predictor, mirror_axes=card.mirror_axes if mirror else ()),
        postprocessing=for_ensemble([one.postprocessing for one in cards]),
        files=files,
    )


def _differences(first: ModelCard, second: ModelCard) -> str:
    shared = ("channels", "labels", "preprocessing", "mirror_axes", "network", "patch_size")
    return ", ".join(name for name in shared if getattr(first, name) != getattr(second, name))
