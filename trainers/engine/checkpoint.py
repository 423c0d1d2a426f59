"""checkpoint.pt, and whether what a fold's folder holds is the run that is asked for."""

import io
import pickle
from pathlib import Path
from typing import Any

import torch

from vesselseg.errors import InputError
from vesselseg.io.files import atomic_path

CHECKPOINT_FILE = "checkpoint.pt"
_FORMAT_VERSION = 1


def save_checkpoint(folder: Path, identity: dict[str, Any], state: dict[str, Any]) -> None:
    buffer = io.BytesIO()  # torch reports a full disk as an internal error
    torch.save({"format_version": _FORMAT_VERSION, "identity": identity, **state}, buffer)
    with atomic_path(folder / CHECKPOINT_FILE) as partial:
        partial.write_bytes(buffer.getbuffer())


def read_checkpoint(folder: Path) -> dict[str, Any] | None:
    path = folder / CHECKPOINT_FILE
    if not path.exists():
        return None
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError, ValueError:
        checkpoint = None
    if not isinstance(checkpoint, dict) or checkpoint.get("format_version") != _FORMAT_VERSION:
        raise InputError(
            f"{path} is damaged, or is not a checkpoint of this version. Use --overwrite to train anew."
        )
    return checkpoint


def refuse_other_run(folder: Path, stored: dict[str, Any], wanted: dict[str, Any]) -> None:
    """Name each difference. A setting that the stored run did not know yet is none."""
    changes = [
        f"{key} changed"
        if key in ("plan", "cases", "init")
        else f"{key} was {value}, and is now {wanted.get(key)}"
        for key, value in stored.items()
        if value != wanted.get(key)
    ]
    if changes:
        raise InputError(
            f"{folder} holds another run: {'; '.join(changes)}."
            " Use --name to keep both, or --overwrite to replace it."
        )
