"""Training a fold anew. Its finished model stays, with its log and scores, until the successor is whole."""

import shutil
from pathlib import Path
from typing import Any

from vesselseg import cluster
from vesselseg.io.model_paths import MODEL_FILE
from vesselseg.trainers.engine.checkpoint import CHECKPOINT_FILE, read_checkpoint

SUCCESSOR_FILE = f".next_{MODEL_FILE}"
_RETRAINING = "retraining"
_WORK_FILES = (CHECKPOINT_FILE, "log.csv", "progress.png")
COARSE_FOLDER = "context"  # holds the same for the coarse network


def training_place(fold: Path, identity: dict[str, Any], *, overwrite: bool) -> Path | None:
    """The folder for the checkpoint and log of the run with this `identity`. None if the model is to stay."""
    place = fold / _RETRAINING if (fold / MODEL_FILE).exists() else fold
    if overwrite and cluster.rank() == 0:
        place.mkdir(exist_ok=True)
        for name in _WORK_FILES:
            (place / name).unlink(missing_ok=True)
            (place / COARSE_FOLDER / name).unlink(missing_ok=True)
    cluster.wait_for_all()
    if overwrite or place == fold:
        return place
    return place if (read_checkpoint(place) or {}).get("identity") == identity else None


def install_model(place: Path, fold: Path) -> None:
    """Make the successor in `place` the fold's model."""
    shutil.rmtree(fold / "validation", ignore_errors=True)
    (place / SUCCESSOR_FILE).replace(fold / MODEL_FILE)
    if place != fold:
        shutil.rmtree(fold / COARSE_FOLDER, ignore_errors=True)
        for name in (*_WORK_FILES, COARSE_FOLDER):
            if (place / name).exists():
                (place / name).replace(fold / name)
        shutil.rmtree(place)
