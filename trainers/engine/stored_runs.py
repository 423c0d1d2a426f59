"""The settings of a run that a fold's folder holds already."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vesselseg.inference.model_file import read_card
from vesselseg.io.model_paths import MODEL_FILE
from vesselseg.trainers.base import Trainer
from vesselseg.trainers.engine.checkpoint import read_checkpoint


def stored_run(folder: Path) -> dict[str, Any]:
    """The identity of the finished or stopped run in `folder`. Empty if there is none."""
    if (folder / MODEL_FILE).exists():
        return read_card(folder / MODEL_FILE).training
    return (read_checkpoint(folder) or {}).get("identity", {})


def earlier_defaults(
    stored: Mapping[str, Any], trainer_type: type[Trainer], chosen: Mapping[str, Any]
) -> dict[str, Any]:
    """The settings of a run from an earlier release, which its command must still resume under new defaults.

    Such a run lacks some of today's settings. Choosing one of those asks for another run.
    """
    fields = trainer_type.settings_type.model_fields.keys() - {"compile"}  # which no run records
    newer = fields - stored.keys()
    if stored.get("trainer") != trainer_type.__name__ or not newer or newer & chosen.keys():
        return {}
    return {**trainer_type.former_settings, **{name: stored[name] for name in fields - newer}}
