"""Score files of predicted masks against their references."""

import logging
import math
import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from pydantic import BaseModel, Field
from safetensors import SafetensorError, safe_open

from vesselseg.analysis.measurements.classes import declared_labels
from vesselseg.analysis.metrics.scores import (
    COUNTS,
    METRICS,
    Scores,
    absent_class,
    default_tolerance,
    score_pair,
)
from vesselseg.analysis.metrics.summary import Evaluation, summary_of
from vesselseg.batch import run_cases
from vesselseg.classical.regions import Regions
from vesselseg.datasets.finding import Sources, find_masks
from vesselseg.errors import InputError
from vesselseg.io.alignment import align
from vesselseg.io.cases import Cases, files_in, refuse_overwriting
from vesselseg.io.classes import Labels
from vesselseg.io.files import PathLike, naming, printable, write_json
from vesselseg.io.formats.slicer import labels_by_name
from vesselseg.io.labels import read_labels
from vesselseg.io.model_paths import find_model_files
from vesselseg.io.results import make_way_for_table
from vesselseg.io.scans import Scan, read_grid
from vesselseg.io.tables import write_csv

logger = logging.getLogger(__name__)

Masks = Sources | Mapping[str, PathLike]  # files, folders and patterns, or the file of each case

_KEYS = ["case", "label", "name"]


@dataclass(frozen=True)
class _Case:
    by_class: dict[int, Scores]
    scored_voxels: int
    tolerance_mm: float


def evaluate(
    references: Masks,
    predictions: Masks,
    output: PathLike | None = None,
    *,
    labels: Labels | PathLike | None = None,
    masks: PathLike | None = None,
    model: PathLike | None = None,
    tolerance_mm: float | None = None,
    skip_missing: bool = False,
) -> Evaluation:
    """Score each reference's prediction. docs/evaluate.md defines the scores.

    Parameters
    ----------
    references, predictions : path, list of paths, or mapping from case to path
        Label maps, folders of them, or patterns. Cases are paired by name. Two single files are a pair.
    output : path, optional
        A folder for summary.json and metrics.csv. Without it, nothing is written.
    labels : path, optional
        A dataset.json, which names the classes and the ignore label. The default is the one beside the
        references' folder. Without any, the classes are Slicer's segments, or the numbers that occur.
    masks : path, optional
        Voxels outside these masks are not scored: one file, or a folder with one for each case.
    model : path, optional
        A run, fold or model file, whose number of parameters adds the score DSCLog.
    tolerance_mm : float, optional
        Of the normalised surface Dice. The default is 1 mm, or one voxel in microscopy.
    skip_missing : bool, optional
        Skip a reference that has no prediction. By default it is a failed case.

    Returns
    -------
    Evaluation
        With a `table` of all cases and classes, their `means`, and the reasons in `failed`.
    """
    if tolerance_mm is not None and not 0 <= tolerance_mm < math.inf:
        raise InputError(f"The tolerance is a distance of 0 mm or more, not {tolerance_mm}.")
    truths, guesses = _paired(references, predictions, skip_missing)
    declared = find_labels(labels, files_in(truths)[0]) or labels_by_name(
        truths.sound.values(), guesses.only(truths).sound.values()
    )
    regions = Regions(masks)
    parameters = None if model is None else count_parameters(model)
    files = [] if output is None else _output_files(Path(output))
    refuse_overwriting(files, [*files_in(truths), *files_in(guesses), *regions.inputs])

    def score(case: str) -> _Case:
        if case not in guesses:
            raise InputError(
                f"There is no prediction for {truths[case]}. Predict it, or skip it with --chill."
            )
        reference, prediction = _on_one_grid(truths[case], guesses[case], declared)
        return _score(reference, prediction, declared, regions.of(case, reference), tolerance_mm)

    outcome = run_cases(score, truths, title="Scoring")
    table = _tabulate(outcome.done, declared)
    if parameters:
        table.insert(len(_KEYS) + len(METRICS), "DSCLog", 100 * table["Dice"] / math.log10(parameters))
    done = {case: (truths[case], guesses[case]) for case in outcome.done}
    evaluation = Evaluation(done, outcome.failed, table=table)
    if files and make_way_for_table(files[1], outcome.done, beside=files[:1]):
        write_json(files[0], summary_of(evaluation))
        write_csv(files[1], table)
    return evaluation


class _ModelSize(BaseModel):
    parameters: int = Field(gt=1)


def count_parameters(model: PathLike) -> int:
    """The size of one of a model's networks, from its file's header."""
    file = find_model_files(model)[0]
    with naming(file):
        try:
            with safe_open(file, "numpy") as stored:
                return _ModelSize.model_validate_json(
                    (stored.metadata() or {}).get("vesselseg", "")
                ).parameters
        except SafetensorError, ValueError:
            raise InputError("It is damaged, or is no model that `vesselseg train` wrote.") from None


def _paired(references: Masks, predictions: Masks, skip_missing: bool) -> tuple[Cases[Path], Cases[Path]]:
    """The files of each side by case. Two single files are a pair whatever their names."""
    truths, guesses = _by_case(references), _by_case(predictions)
    if truths.is_single and guesses.is_single:
        return truths, Cases(dict(zip(truths, guesses.values(), strict=True)))
    if not truths.keys() & guesses.keys() and not isinstance(references, Mapping):
        raise InputError(
            f"No prediction is named like a reference: {_some(guesses)} against {_some(truths)}. "
            "Check the two folders, or give patterns such as '{case}_label.nii.gz'."
        )
    unscored = [case for case in guesses if case not in truths]
    if unscored and not isinstance(references, Mapping) and not truths.is_single:
        logger.warning("These predictions have no reference and are not scored: %s.", _some(unscored))
    if skip_missing or guesses.is_single:
        truths = truths.only(guesses)
    if not truths:
        raise InputError("There is no case to score.")
    return truths, guesses


def _by_case(source: Masks) -> Cases[Path]:
    if isinstance(source, Mapping):
        return Cases({case: Path(path) for case, path in source.items()})
    return find_masks(source)


def _some(cases: Collection[str]) -> str:
    return printable(", ".join(list(cases)[:5]) + (f" and {len(cases) - 5} more" if len(cases) > 5 else ""))


def find_labels(labels: Labels | PathLike | None, reference: Path) -> Labels | None:
    """The given classes, or those of the given dataset.json, or of the one beside the reference's folder."""
    if labels is None:
        labels = Path(os.path.normpath(reference.absolute())).parent.parent / "dataset.json"
        if not labels.is_file():
            return None
        logger.info("The classes are those of %s.", printable(labels))
    return declared_labels(labels)


def _output_files(output: Path) -> list[Path]:
    """nnU-Net's -o names the summary itself."""
    summary = output if output.suffix == ".json" else output / "summary.json"
    return [summary, summary.with_name("metrics.csv")]


def _on_one_grid(reference: Path, prediction: Path, labels: Labels | None) -> tuple[Scan, Scan]:
    """Both maps on the reference's grid, or on the prediction's if the reference is cropped to a box."""
    like = None
    with suppress(InputError):  # either may be a TIFF with no voxel size
        like = read_grid(prediction)
    truth = read_labels(reference, labels=labels, like=like)
    guess = read_labels(prediction, labels=labels, like=truth.grid)
    grid = guess.grid if guess.voxels.size > truth.voxels.size else truth.grid
    with naming(f"{prediction} against {reference}"):
        truth, guess = (
            Scan(align(scan.voxels, scan.grid, grid, may_be_cropped=True), grid) for scan in (truth, guess)
        )
    return truth, guess


def _score(
    reference: Scan,
    prediction: Scan,
    labels: Labels | None,
    region: np.ndarray | None,
    tolerance: float | None,
) -> _Case:
    ignored = None if region is None else ~region
    if labels and labels.ignore is not None:
        unlabelled = reference.voxels == labels.ignore
        ignored = unlabelled if ignored is None else ignored | unlabelled
    tolerance = default_tolerance(reference.grid) if tolerance is None else tolerance
    by_class = score_pair(
        reference.voxels,
        prediction.voxels,
        reference.grid.affine,
        classes=labels.foreground.values() if labels else None,
        ignored=ignored,
        tolerance_mm=tolerance,
    )
    scored = reference.voxels.size - (0 if ignored is None else int(np.count_nonzero(ignored)))
    return _Case(by_class, scored, tolerance)


def _tabulate(cases: dict[str, _Case], labels: Labels | None) -> pd.DataFrame:
    found = sorted({value for case in cases.values() for value in case.by_class}) or [1]
    classes = labels.foreground if labels else {str(value): value for value in found}
    rows = [
        dict(zip(_KEYS, (name, value, class_name), strict=True))
        | case.by_class.get(value, absent_class(case.scored_voxels))
        | {"NSD_tolerance_mm": case.tolerance_mm}
        for name, case in cases.items()
        for class_name, value in classes.items()
    ]
    return pd.DataFrame(rows, columns=[*_KEYS, *METRICS, *COUNTS, "NSD_tolerance_mm"])
