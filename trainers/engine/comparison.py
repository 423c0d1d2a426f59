"""`compare`: the validation results of all of a dataset's runs, side by side."""

from typing import Any

import pandas as pd
from pydantic import BaseModel

from vesselseg.datasets.dataset import find_dataset
from vesselseg.errors import InputError
from vesselseg.io.files import PathLike
from vesselseg.io.json_files import read_json
from vesselseg.io.model_paths import MODEL_FILE
from vesselseg.io.tables import write_csv
from vesselseg.preprocessing.workspaces import find_workspace

_SCORES = ["Dice", "clDice", "NSD", "HD95_mm", "piece_error"]


class _Summary(BaseModel):
    metric_per_case: list[dict[str, Any]]


def compare_runs(dataset: PathLike | int, *, workdir: PathLike = "vesselseg_work") -> pd.DataFrame:
    """A row per run, best Dice first, also written to comparison.csv. `model` is what `predict` takes.

    Runs are scored on the cases that all of them validated, since some folds are easier than others.

    Parameters
    ----------
    dataset, workdir
        As given to `plan_and_preprocess`.
    """
    workspace = find_workspace(find_dataset(dataset), workdir)
    rows = [
        {"run": fold.parent.name, "fold": fold.name, "case": case["case"], "label": label} | scores
        for summary in sorted(workspace.folder.glob("*/fold_*/validation/summary.json"))
        if ((fold := summary.parents[1]) / MODEL_FILE).exists()
        for case in read_json(summary, _Summary).metric_per_case
        for label, scores in case["metrics"].items()
    ]
    if not rows:
        raise InputError(f"{workspace.folder} holds no validated run. Train a numbered fold first.")
    results = pd.DataFrame(rows).astype(dict.fromkeys(_SCORES, float))
    runs = results.groupby("run")
    shared = results[results.groupby("case")["run"].transform("nunique") == runs.ngroups]
    if shared.empty:
        folds = "; ".join(f"{run}: {', '.join(names)}" for run, names in runs["fold"].unique().items())
        raise InputError(f"No case was validated by every run ({folds}). Train one same fold of each.")
    table = shared.groupby(["run", "label"])[_SCORES].mean().groupby("run").mean()
    table.insert(0, "cases", shared["case"].nunique())
    table.insert(0, "folds", runs["fold"].nunique())
    table["model"] = [str(workspace.folder / run) for run in table.index]
    table = table.sort_values("Dice", ascending=False).reset_index()
    write_csv(workspace.folder / "comparison.csv", table)
    return table
