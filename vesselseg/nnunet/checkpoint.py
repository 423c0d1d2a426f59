"""Reading nnU-Net's checkpoints as plain data, with no code of theirs run."""

import pickle
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from pydantic import AliasPath, BaseModel, Field
from torch import Tensor

from vesselseg.errors import InputError
from vesselseg.io.files import naming
from vesselseg.nnunet.networks import own_name

_BUILDERS: list[Any] = [np.float64(0).__reduce__()[0], np.zeros(0).__reduce__()[0]]
# The training log holds NumPy's numbers and arrays, under the module names of NumPy 1 or 2.
_NUMPY_DATA: list[Any] = [
    np.dtype,
    np.ndarray,
    *{type(np.dtype(code)) for code in np.typecodes["AllInteger"] + np.typecodes["Float"] + "?U"},
    *(
        (builder, f"numpy.{core}.multiarray.{builder.__name__}")
        for builder in _BUILDERS
        for core in ("core", "_core")
    ),
]


class Header(BaseModel):
    configuration: str = Field(validation_alias=AliasPath("init_args", "configuration"))
    trainer_name: str
    inference_allowed_mirroring_axes: frozenset[Literal[0, 1, 2]] | None = None


@dataclass(frozen=True)
class Checkpoint:
    header: Header
    weights: dict[str, Tensor]  # float32, by their names in `NnUNet`


def read_checkpoint(path: Path) -> Checkpoint:
    with naming(path):
        try:
            content = _load(path)
            weights = _weights(content["network_weights"], path.stat().st_size)
            return Checkpoint(Header.model_validate(content), weights)
        except InputError, OSError:
            raise
        except Exception as error:  # a damaged archive or pickle raises nearly any kind
            if isinstance(error, pickle.UnpicklingError) and (code := re.search(r"GLOBAL (\S+)", str(error))):
                raise InputError(f"It refers to the code {code[1]!r:.100}, and not only to data.") from None
            raise InputError(
                f"It is not a checkpoint of nnU-Net, or is damaged ({type(error).__name__}). Copy it again."
            ) from None


def _load(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        if any(record.compress_type != zipfile.ZIP_STORED for record in archive.infolist()):
            raise InputError("It is compressed, which torch.save never does. Use nnU-Net's own file.")
        if archive.testzip():  # torch does not compare the checksums
            raise zipfile.BadZipFile
    with torch.serialization.safe_globals(_NUMPY_DATA):
        return torch.load(path, map_location="cpu", weights_only=True, mmap=True)


def _weights(stored: dict[str, Tensor], file_bytes: int) -> dict[str, Tensor]:
    weights, room = {}, file_bytes
    for key, values in stored.items():
        if (name := own_name(key)) is None:
            continue
        if not values.is_floating_point():
            raise InputError(f"It holds {key!r:.80}, which nnU-Net's own networks do not have.")
        if (room := room - values.nbytes) < 0:
            raise ValueError("more weights than the file can hold")
        weights[name] = values.to(torch.float32, copy=True)
        if not weights[name].sum().isfinite():
            raise InputError("Some of its weights are not numbers. Its training has diverged.")
    return weights
