"""`export`: a model as one ONNX file, with the settings of its prediction in the metadata."""

import json
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from vesselseg import __version__
from vesselseg.errors import InputError
from vesselseg.inference.context import SMALL_COPY_MARGIN, enlarged, veto
from vesselseg.inference.loading import is_nnunet_model, read_ensemble
from vesselseg.inference.model_file import ModelCard
from vesselseg.io.files import PathLike, atomic_path
from vesselseg.io.model_paths import find_model_files
from vesselseg.networks.base import Network, class_probabilities

METADATA_KEY = "vesselseg"
_ANY_REACH = 2**12
_OPSET = 18
_OLDEST_TORCH = "2.9"
_MOST_BYTES = 2**31 - 2**24  # a protocol buffer's limit, less room for the graph
_EXPORTER_LOGS = ("torch.onnx", "torch.export", "torch._export", "onnxscript", "onnx_ir")


class _Ensemble(nn.Module):
    def __init__(self, card: ModelCard, networks: Sequence[Network], coarse: Sequence[Network]) -> None:
        super().__init__()
        self.networks, self.coarse = nn.ModuleList(networks), nn.ModuleList(coarse)
        self.factor = card.context.factor if card.context else card.small_copy
        self.multiple, self.reach = networks[0].multiple, networks[0].reach
        on_copy = (coarse or networks)[0]
        if self.factor:
            self.multiple = np.lcm(self.multiple, np.multiply(on_copy.multiple, self.factor)).tolist()
        if self.factor and self.reach:
            wide = np.add(on_copy.reach or _ANY_REACH, 1) * self.factor
            self.reach = np.maximum(self.reach, wide).tolist()

    def forward(self, scans: Tensor) -> Tensor:
        logits = _mean_logits(self.networks, scans)
        if self.factor:
            overview = _mean_logits(
                self.coarse or self.networks, nn.functional.avg_pool3d(scans, self.factor)
            )
            if self.coarse:
                logits = logits + enlarged(veto(overview), self.factor)
            else:
                logits = logits.maximum(enlarged(overview - SMALL_COPY_MARGIN, self.factor))
        return class_probabilities(logits)


def _mean_logits(networks: nn.ModuleList, scans: Tensor) -> Tensor:
    first, *others = (network(scans) for network in networks)
    return sum(others, first) / len(networks)


def export_onnx(model: PathLike, output: PathLike, folds: Sequence[int | str] | None = None) -> Path:
    """Write a run, a fold or a model file as ONNX, and give the path. Folds are averaged in one graph.

    The graph maps `scans` (batch, channels, z, y, x) to `probabilities` (batch, classes, z, y, x).

    Parameters
    ----------
    model : path
        A run's folder, a fold's folder or a model file.
    output : path
        Ends in .onnx.
    folds : sequence of int or "all", optional
        By default, all finished ones.
    """
    output = Path(output)
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise InputError("Export needs onnx and onnxscript. Install them: pip install onnx onnxscript")
    if torch.__version__ < _OLDEST_TORCH:
        raise InputError(f"Export needs torch {_OLDEST_TORCH} or later; older ones write broken 3D graphs.")
    if output.suffix.lower() != ".onnx" or output.is_dir():
        raise InputError(f"The output must be a file whose name ends in .onnx, not {output}.")
    if is_nnunet_model(Path(model)):
        raise InputError(f"{model} is a model of nnU-Net's. It can predict, but cannot be exported.")
    card, networks, coarse = read_ensemble(find_model_files(model, folds))
    for network in (*networks, *coarse):
        network.eval().fold()
    ensemble = _Ensemble(card, networks, coarse)
    ensemble.eval().requires_grad_(False)
    if sum(value.nbytes for value in ensemble.state_dict().values()) > _MOST_BYTES:
        raise InputError(f"{model} is over the 2 GB that one ONNX file holds. Choose fewer folds with -f.")
    with atomic_path(output) as partial:
        graph = _trace(ensemble, card)
        graph.metadata_props.add(key=METADATA_KEY, value=json.dumps(_settings(card, ensemble)))
        partial.write_bytes(graph.SerializeToString())
    return output


def _fixed_size(card: ModelCard) -> Sequence[int] | None:
    """A network that is built for one size, as a transformer is, has it as its `size` setting."""
    return card.network.settings.get("size")


def _trace(ensemble: _Ensemble, card: ModelCard) -> Any:
    """The ONNX `ModelProto`."""
    free: dict[int, Any] = {0: torch.export.Dim("batch", min=2)}  # a bound on tracing, not on the graph
    if (size := _fixed_size(card)) is None:
        # Unequal, and above 1 on the coarsest level, so that the exporter assumes nothing of them.
        size = [count * step for count, step in zip((3, 4, 5), ensemble.multiple, strict=True)]
        for axis, (name, step) in enumerate(zip("zyx", ensemble.multiple, strict=True), start=2):
            free[axis] = step * torch.export.Dim(name) if step > 1 else torch.export.Dim(name)
    with _quiet():
        program = torch.onnx.export(
            ensemble,
            (torch.zeros(2, len(card.channels), *size),),
            input_names=["scans"],
            output_names=["probabilities"],
            dynamic_shapes=(free,),
            opset_version=_OPSET,
            dynamo=True,
            verbose=False,
        )
    model = program.model_proto  # type: ignore[union-attr]
    graph = model.graph
    # The exporter's notes hold stack traces, with the paths of this machine.
    for part in (
        model,
        graph,
        *graph.node,
        *graph.input,
        *graph.output,
        *graph.value_info,
        *graph.initializer,
    ):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    return model


def _settings(card: ModelCard, ensemble: _Ensemble) -> dict[str, Any]:
    shared = {"trainer", "channels", "preprocessing", "mirror_axes", "postprocessing"}
    return card.model_dump(mode="json", include=shared) | {
        "format_version": 1,
        "vesselseg_version": __version__,
        "folds": len(ensemble.networks),
        "axes": ["superior", "anterior", "right"],
        "labels": card.labels.foreground,
        "tiling": {
            "method": "gaussian" if ensemble.reach is None else "halo",
            "patch_size": card.patch_size,
            "fixed_size": _fixed_size(card),
            "multiple": ensemble.multiple,
            "reach": ensemble.reach,
        },
    }


@contextmanager
def _quiet() -> Iterator[None]:
    levels = {log: log.level for log in map(logging.getLogger, _EXPORTER_LOGS)}
    for log in levels:
        log.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for log, level in levels.items():
            log.setLevel(level)
