"""Scoring a finished fold, by the same code as `predict` and `evaluate`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from vesselseg import cluster
from vesselseg.analysis.metrics.evaluation import evaluate
from vesselseg.errors import InputError
from vesselseg.geometry.grid import Box
from vesselseg.geometry.orientation import nearest_layout
from vesselseg.geometry.resampling import resample_labels
from vesselseg.inference.model import Model
from vesselseg.inference.prediction import predict
from vesselseg.io.formats.nifti import write_nifti
from vesselseg.io.scans import read_grid
from vesselseg.trainers.data.planned import PlannedDataset


def validate_cases(
    data: PlannedDataset, names: Sequence[str], slabs: dict[str, list[Box]], model: Model, output: Path
) -> dict[str, float]:
    """The mean scores of the cases, each within its `slabs` if there are any."""
    cases = {name: data.raw.cases[name] for name in names}
    outcome = predict(
        {name: case.images for name, case in cases.items()}, output, model, channel=data.raw.layout.channel
    )
    if outcome.failed:
        raise InputError("\n  ".join(["The model is written, but not validated:", *outcome.failed.values()]))
    scores = {}
    if cluster.rank() == 0:
        for name, boxes in slabs.items():
            _write_slabs(output / "slabs" / f"{name}.nii.gz", data, name, boxes)
        references = {name: case.label for name, case in cases.items() if case.label}
        masks = output / "slabs" if slabs else None
        evaluation = evaluate(references, outcome.done, output, labels=data.plan.labels, masks=masks)
        scores = evaluation.foreground_mean.to_dict()
    return cluster.gather(scores)[0]


def _write_slabs(path: Path, data: PlannedDataset, name: str, boxes: Sequence[Box]) -> None:
    inside = np.zeros(data.store.get(name).codes.shape, np.uint8)
    for box in boxes:
        inside[box] = 1
    grid = read_grid(data.raw.cases[name].images[0])
    layout = nearest_layout(grid.affine)
    write_nifti(path, layout.undo(resample_labels(inside, layout.reorder(grid.shape))), grid)
