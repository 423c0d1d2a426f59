"""From model files to a `Model`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from vesselseg.errors import InputError
from vesselseg.inference.device import choose_device, choose_dtype, move_to
from vesselseg.inference.model import Model
from vesselseg.inference.model_file import ModelCard, read_card, read_network
from vesselseg.inference.predictor import Predictor
from vesselseg.io.files import PathLike
from vesselseg.io.model_paths import find_model_files
from vesselseg.networks.base import Network
from vesselseg.postprocessing.pipeline import Postprocessing, for_ensemble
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

    `mirror` also averages over mirror images, where training allowed them: by default, for nnU-Net's models.
    `precision` is "auto" or "fp32".
    """
    chosen = choose_device(device)
    dtype = choose_dtype(precision, chosen)
    if is_nnunet_model(Path(model)):
        return _load_nnunet(Path(model), folds, chosen, dtype, mirror=mirror is None or mirror)
    files = find_model_files(model, folds)
    card, networks = read_ensemble(files)
    predictor = ready_predictor(networks, len(card.labels.foreground), card.patch_size, chosen, dtype)
    return Model(
        channels=card.channels,
        labels=card.labels,
        prepare=partial(prepare, settings=card.preprocessing),
        predictor=replace(predictor, mirror_axes=card.mirror_axes if mirror else ()),
        postprocessing=card.postprocessing,
        files=files,
    )


def read_ensemble(files: Sequence[Path]) -> tuple[ModelCard, list[Network]]:
    """The networks of model files that belong together, and one card that stands for them all."""
    cards = [read_card(path) for path in files]
    for path, card in zip(files, cards, strict=True):
        if differing := _differences(cards[0], card):
            raise InputError(f"{files[0]} and {path} differ in {differing}. Choose folds that match with -f.")
    networks = [read_network(path, card) for path, card in zip(files, cards, strict=True)]
    postprocessing = for_ensemble([card.postprocessing for card in cards])
    return cards[0].model_copy(update={"postprocessing": postprocessing}), networks


def is_nnunet_model(model: Path) -> bool:
    """Whether it is one of nnU-Net's checkpoints, or a folder of them or of their folds."""
    if model.is_file():
        return model.suffix == ".pth"
    return any(model.glob("checkpoint_*.pth")) or any(model.glob("fold_*/checkpoint_*.pth"))


def _load_nnunet(
    model: Path, folds: Sequence[int | str] | None, device: torch.device, dtype: torch.dtype, *, mirror: bool
) -> Model:
    from vesselseg.nnunet.folder import read_nnunet_folder
    from vesselseg.nnunet.preprocessing import prepare_as_nnunet

    folder = read_nnunet_folder(model, folds)
    predictor = ready_predictor(
        folder.networks, len(folder.labels.foreground), folder.patch_size, device, dtype
    )
    return Model(
        channels=folder.channels,
        labels=folder.labels,
        prepare=partial(prepare_as_nnunet, settings=folder.preprocessing),
        predictor=replace(predictor, mirror_axes=folder.mirror_axes if mirror else (), padding="constant"),
        postprocessing=Postprocessing(),
        files=folder.files,
        keep_largest=folder.keep_largest,
    )


def _differences(first: ModelCard, second: ModelCard) -> str:
    shared = ("channels", "labels", "preprocessing", "mirror_axes", "network", "patch_size")
    return ", ".join(name for name in shared if getattr(first, name) != getattr(second, name))
