"""The model file: weights as safetensors, with all else that prediction needs as JSON in its header."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import Field, Json, JsonValue, TypeAdapter
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from vesselseg.errors import InputError
from vesselseg.inference.plausibility import TrainingRange
from vesselseg.io.files import atomic_path
from vesselseg.io.json_files import validate
from vesselseg.networks.base import Network
from vesselseg.networks.registry import NETWORKS
from vesselseg.networks.screen import Screen
from vesselseg.planners.plan import Record, Size, Task
from vesselseg.postprocessing.pipeline import Postprocessing

_METADATA_KEY = "vesselseg"
_COARSE, _SCREEN = "context/", "screen/"  # before the names of the coarse stage's and the screen's weights


class NetworkSpec(Record):
    name: str  # a key of the network registry
    settings: dict[str, Any] = Field(default_factory=dict)

    def build(self, task: Task) -> Network:
        return NETWORKS.load(self.name)(len(task.channels), len(task.labels.foreground), **self.settings)


class CoarseStage(Record):
    factor: Size
    patch_size: Size
    network: NetworkSpec


class ModelCard(Task):
    format_version: Literal[1] = 1
    trainer: str
    network: NetworkSpec
    parameters: int
    patch_size: Size
    context: CoarseStage | None = None
    small_copy: Size | None = None  # the network also sees a copy of the scan that is smaller by this factor
    postprocessing: Postprocessing = Postprocessing()
    training_range: TrainingRange | None = None
    training: dict[str, JsonValue] = Field(default_factory=dict)  # a record that prediction does not read


def save_model(
    path: Path, card: ModelCard, network: Network, coarse: Network | None = None, screen: Screen | None = None
) -> None:
    state = network.state_dict() | (coarse.state_dict(prefix=_COARSE) if coarse else {})
    state |= screen.state_dict(prefix=_SCREEN) if screen else {}
    weights = {name: value.detach().cpu().contiguous() for name, value in state.items()}
    with atomic_path(path) as temporary:
        temporary.write_bytes(save(weights, {_METADATA_KEY: card.model_dump_json()}))


def _open(path: Path) -> Any:
    try:
        return safe_open(path, "pt")
    except SafetensorError as error:
        raise InputError(f"{path} is not a model file, or is damaged ({error}). Copy it again.") from error


def read_card(path: Path) -> ModelCard:
    with _open(path) as file:
        text = (file.metadata() or {}).get(_METADATA_KEY)
    if text is None:
        raise InputError(f"{path} holds weights, but was not written by vesselseg.")
    return validate(TypeAdapter(Json[ModelCard]), text, str(path))


def read_network(path: Path, card: ModelCard, *, coarse: bool = False) -> Network:
    spec = card.context.network if coarse and card.context else card.network
    return _filled(partial(spec.build, card), _weights(path, _COARSE if coarse else ""), path)


def read_screen(path: Path, card: ModelCard) -> Screen | None:
    weights = _weights(path, _SCREEN)
    return _filled(partial(Screen, len(card.channels)), weights, path) if weights else None


def _weights(path: Path, prefix: str) -> dict[str, torch.Tensor]:
    with _open(path) as file:
        names = [name for name in file.keys() if name[: name.find("/") + 1] == prefix]  # noqa: SIM118
        weights = {name.removeprefix(prefix): file.get_tensor(name) for name in names}
    if not all(value.isfinite().all() for value in weights.values()):
        raise InputError(f"{path} is damaged: some of its weights are not numbers. Copy it again.")
    return weights


def _filled[M: torch.nn.Module](build: Callable[[], M], weights: dict[str, torch.Tensor], path: Path) -> M:
    try:
        with torch.device("meta"):  # allocates nothing, whatever size the header claims
            build().load_state_dict(weights, assign=True)
    except (RuntimeError, TypeError, LookupError, ArithmeticError) as error:
        raise InputError(
            f"The weights in {path} do not fit the network that it describes: {error}"
        ) from error
    module = build()
    module.load_state_dict(weights)
    return module
