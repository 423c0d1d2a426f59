"""The scores of many cases, their means, and nnU-Net's summary.json of them."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from vesselseg.analysis.metrics.scores import Scores
from vesselseg.batch import Outcome


@dataclass(kw_only=True)
class Evaluation(Outcome[tuple[Path, Path]]):
    """`table` has a row per case and class. `done` gives each scored case's reference and prediction."""

    table: pd.DataFrame

    @property
    def means(self) -> pd.DataFrame:
        """By class number, the mean of each score over the cases where it is defined."""
        return self.table.drop(columns=["case", "name"]).groupby("label").mean()

    @property
    def foreground_mean(self) -> pd.Series:
        """The mean of `means` over the classes that occur in any mask."""
        means = self.means
        return means[means["Dice"].notna()].mean()

    @property
    def both_empty(self) -> pd.Series:
        """By class number, in how many cases neither mask holds it. Those have no part in the means."""
        return self.table["Dice"].isna().groupby(self.table["label"]).sum()


def summary_of(evaluation: Evaluation) -> dict[str, Any]:
    """nnU-Net's layout, with null where it has NaN."""
    by_case = {
        case: _by_label(rows.set_index("label").drop(columns=["case", "name"]))
        for case, rows in evaluation.table.groupby("case")
    }
    return {
        "foreground_mean": _defined(evaluation.foreground_mean.to_dict()),
        "mean": _by_label(evaluation.means),
        "both_empty": {str(label): count for label, count in evaluation.both_empty.items()},
        "failed": evaluation.failed,
        "metric_per_case": [
            {
                "case": case,
                "reference_file": str(truth),
                "prediction_file": str(guess),
                "metrics": by_case[case],
            }
            for case, (truth, guess) in evaluation.done.items()
        ],
    }


def _by_label(scores: pd.DataFrame) -> dict[str, dict[str, float | None]]:
    return {str(label): _defined(row) for label, row in scores.to_dict("index").items()}


def _defined(scores: Scores) -> dict[str, float | None]:
    return {name: None if math.isnan(value) else value for name, value in scores.items()}
