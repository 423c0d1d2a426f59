"""From model files to a `Model`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from vesselseg.errors import InputError
from vesselseg.inference.device import choose_device, choose_dtype, move_to
from vesselseg.inference.model import Model
from vesselseg.inference.model_file import ModelCard, read_card, read_network, read_screen
from vesselseg.inference.plausibility import TrainingRange
from vesselseg.inference.predictor import Predictor
from vesselseg.inference.suitability import prepare_and_check, training_scans_beside
from vesselseg.io.files import PathLike
from vesselseg.io.model_paths import find_model_files
from vesselseg.networks import int8
from vesselseg.networks.base import Network
from vesselseg.networks.screen import Screen
from vesselseg.postprocessing.pipeline import Postprocessing, for_ensemble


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


def predictor_of(
    card: ModelCard,
    networks: Sequence[Network],
    coarse_networks: Sequence[Network],
    screens: Sequence[Screen | None],
    device: torch.device,
    dtype: torch.dtype,
) -> Predictor:
    classes = len(card.labels.foreground)
    predictor = ready_predictor(networks, classes, card.patch_size, device, dtype)
    predictor = replace(predictor, small_copy=card.small_copy)
    if device.type == "cpu" and all(screens):  # a GPU is faster at whole volumes than at scattered points
        ready = [move_to(screen.eval(), device) for screen in screens if screen]
        predictor = replace(predictor, screens=ready)
    if card.context is None:
        return predictor
    coarse = ready_predictor(coarse_networks, classes, card.context.patch_size, device, dtype)
    return replace(predictor, coarse=coarse, coarse_factor=card.context.factor)


def load_model(
    model: PathLike,
    folds: Sequence[int | str] | None = None,
    *,
    device: str = "auto",
    mirror: bool | None = None,
    precision: str = "auto",
) -> Model:
    """Load a model of vesselseg's or nnU-Net's.

    Parameters
    ----------
    model : path
        A run's folder, a fold's folder, a model file or an nnU-Net model folder.
    folds : sequence of int or "all", optional
        The folds of a run that form the ensemble. By default, all finished ones.
    device : "auto", "cpu", "cuda", "cuda:N" or "mps"
    mirror : bool, optional
        Also average over mirror images, where training allowed them. By default only for nnU-Net's models.
    precision : "auto" or "fp32"
        "auto" computes in 16 bits where the hardware does, and on other x86 CPUs in part in 8 bits.
    """
    chosen = choose_device(device)
    dtype = choose_dtype(precision, chosen)
    if is_nnunet_model(Path(model)):
        return _load_nnunet(Path(model), folds, chosen, dtype, mirror=mirror is None or mirror)
    files = find_model_files(model, folds)
    card, networks, coarse_networks = read_ensemble(files)
    screens = [read_screen(path, card) for path in files]
    predictor = predictor_of(card, networks, coarse_networks, screens, chosen, dtype)
    if precision == "auto" and chosen.type == "cpu" and dtype == torch.float32 and int8.is_supported():
        for network in (*networks, *coarse_networks):
            network.quantize()
        predictor = replace(predictor, quantized=True)
    return Model(
        channels=card.channels,
        labels=card.labels,
        prepare=partial(prepare_and_check, card=card, training_scans=training_scans_beside(files[0], card)),
        predictor=replace(predictor, mirror_axes=card.mirror_axes if mirror else ()),
        postprocessing=card.postprocessing,
        files=files,
        training_range=card.training_range,
    )


def read_ensemble(files: Sequence[Path]) -> tuple[ModelCard, list[Network], list[Network]]:
    """One card that stands for model files that belong together, their networks, and their coarse ones."""
    cards = [read_card(path) for path in files]
    for path, card in zip(files, cards, strict=True):
        if differing := _differences(cards[0], card):
            raise InputError(f"{files[0]} and {path} differ in {differing}. Choose folds that match with -f.")
    networks = [read_network(path, card) for path, card in zip(files, cards, strict=True)]
    coarse = [
        read_network(path, card, coarse=True) for path, card in zip(files, cards, strict=True) if card.context
    ]
    shared: dict[str, object] = {"postprocessing": for_ensemble([card.postprocessing for card in cards])}
    if ranges := [card.training_range for card in cards if card.training_range]:
        ends = [end for one in ranges for end in (one.lowest, one.highest)]
        shared["training_range"] = TrainingRange.of(ends, hounsfield=any(one.hounsfield for one in ranges))
    return cards[0].model_copy(update=shared), networks, coarse


def is_nnunet_model(model: Path) -> bool:
    """Whether it is one of nnU-Net's checkpoints, or a folder of them or of their folds."""
    if model.is_file():
        return model.suffix == ".pth"
    return any(model.glob("checkpoint_*.pth")) or any(model.glob("fold_*/checkpoint_*.pth"))


def _load_nnunet(
    model: Path, folds: Sequence[int | str] | None, device: torch.device, dtype: torch.dtype, *, mirror: bool
) -> Model:
    from vesselseg.nnunet.folder import keep_largest_of, read_nnunet_folder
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
        finish=partial(keep_largest_of, groups=folder.keep_largest),
    )


def _differences(first: ModelCard, second: ModelCard) -> str:
    shared = (
        "channels",
        "labels",
        "preprocessing",
        "mirror_axes",
        "network",
        "patch_size",
        "context",
        "small_copy",
    )
    return ", ".join(name for name in shared if getattr(first, name) != getattr(second, name))
