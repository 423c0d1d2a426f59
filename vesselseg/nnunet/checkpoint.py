"""Reading nnU-Net's checkpoints as plain data.

`torch.load(weights_only=True)` refuses the NumPy scalars in them, and lets a file allocate what it likes.
Here no name in the file is imported or called, and what is read is bounded by the size of the file.
"""

import io
import pickle
import pickletools
import zipfile
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import AliasPath, BaseModel, Field, NonNegativeInt, PositiveInt, TypeAdapter
from torch import Tensor

from vesselseg.errors import InputError
from vesselseg.io.files import naming
from vesselseg.nnunet.networks import own_name

_MOST_INDEX_BYTES = 2**25
_DTYPES = {"FloatStorage": torch.float32, "HalfStorage": torch.float16, "BFloat16Storage": torch.bfloat16}
_DATA_MODULES = ("collections", "numpy", "_codecs", "torch")

# The arguments that torch saves a tensor as: its storage (tag, type, record, ...), offset, shape and strides.
_SAVED_TENSOR: TypeAdapter[Any] = TypeAdapter(
    tuple[tuple[str, str, str, Any, Any], NonNegativeInt, tuple[PositiveInt, ...], tuple[NonNegativeInt, ...]]
)


class Header(BaseModel):
    configuration: str = Field(validation_alias=AliasPath("init_args", "configuration"))
    trainer_name: str
    inference_allowed_mirroring_axes: frozenset[Literal[0, 1, 2]] | None = None


@dataclass(frozen=True)
class Checkpoint:
    header: Header
    weights: dict[str, Tensor]  # float32, by their names in `NnUNet`


class _Call(dict):
    """Stands for any object in the file, and only remembers its arguments and items."""

    arguments: tuple[Any, ...] = ()

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        pass


class _DataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] not in _DATA_MODULES:
            raise InputError(f"It refers to the code {module!r:.60}, {name!r:.60}, and not only to data.")
        return name if module == "torch" and name.endswith("Storage") else _Call

    def persistent_load(self, storage: Any) -> Any:
        return storage


def read_checkpoint(path: Path) -> Checkpoint:
    with naming(path):
        try:
            with zipfile.ZipFile(path) as archive:
                return _read(archive, path.stat().st_size)
        except (InputError, OSError):
            raise
        except Exception as error:  # a damaged archive or pickle raises nearly any kind
            raise InputError(
                f"It is not a checkpoint of nnU-Net, or is damaged ({type(error).__name__}). Copy it again."
            ) from None


def _read(archive: zipfile.ZipFile, file_bytes: int) -> Checkpoint:
    records = {record.filename.partition("/")[2]: record for record in archive.infolist()}
    if any(record.compress_type != zipfile.ZIP_STORED for record in records.values()):
        raise InputError("It is compressed, which torch.save never does. Use the file as nnU-Net wrote it.")
    if records["data.pkl"].file_size > _MOST_INDEX_BYTES:
        raise ValueError("too large an index")
    content = _unpickle(archive.read(records["data.pkl"]))
    weights, room = {}, file_bytes
    for stored, saved in content["network_weights"].items():
        if (name := own_name(stored)) is None:
            continue
        (_, kind, key, _, _), offset, shape, strides = _SAVED_TENSOR.validate_python(saved.arguments[:4])
        if kind not in _DTYPES:
            raise InputError(f"It holds {stored!r:.80}, which nnU-Net's own networks do not have.")
        record = records[f"data/{key}"]
        room -= max(record.compress_size, prod(shape) * _DTYPES[kind].itemsize)
        if room < 0:
            raise ValueError("more weights than the file can hold")
        values = torch.frombuffer(bytearray(archive.read(record)), dtype=_DTYPES[kind])
        weights[name] = values.as_strided(shape, strides, offset).float().contiguous()
        if not weights[name].sum().isfinite():
            raise InputError("Some of its weights are not numbers. Its training has diverged.")
    return Checkpoint(Header.model_validate(content), weights)


def _unpickle(data: bytes) -> Any:
    # The unpickler allocates whatever a length or a memo index claims. `genops` checks the lengths.
    for code, argument, _ in pickletools.genops(data):
        if code.name.endswith("PUT") and isinstance(argument, int) and argument > len(data):
            raise ValueError("a memo index beyond the file")
    return _DataUnpickler(io.BytesIO(data)).load()
