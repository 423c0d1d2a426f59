"""The log of a run: means over a few steps at a time, as log.csv and progress.png."""

from pathlib import Path

import pandas as pd
import torch
from torch import Tensor

from vesselseg.io.files import atomic_path
from vesselseg.io.tables import write_csv

_NOT_TERMS = ["step", "seconds", "rate"]
_SHARES = ["dice", "first_teaches"]


class History:
    """Sums on the device. Only `close_row` waits for it."""

    def __init__(self) -> None:
        self.rows: list[dict[str, float]] = []
        self._names: list[str] = []
        self._open: list[Tensor] = []

    def add(self, terms: dict[str, Tensor]) -> None:
        self._names = list(terms)
        self._open.append(torch.stack([value.detach().float() for value in terms.values()]))

    def close_row(self, *, step: int, seconds: float, rate: float) -> dict[str, float]:
        if self._open:
            means = dict(zip(self._names, torch.stack(self._open).mean(0).tolist(), strict=True))
            self.rows.append({"step": step, "seconds": round(seconds, 2), "rate": rate} | means)
            self._open.clear()
        return self.rows[-1]

    def write(self, folder: Path) -> None:
        from matplotlib.figure import Figure

        table = pd.DataFrame(self.rows)
        write_csv(folder / "log.csv", table)
        figure = Figure(figsize=(10, 3.6))
        figure.subplots_adjust(left=0.07, right=0.98, bottom=0.14, top=0.9)
        losses, shares = figure.subplots(1, 2)
        for name in table.columns.drop(_NOT_TERMS):
            (shares if name in _SHARES else losses).plot(table["step"], table[name], label=name)
        losses.set(title="Losses", xlabel="step", ylim=(0, None))
        shares.set(title="On training patches", xlabel="step", ylim=(0, 1.02))
        for axes in (losses, shares):
            if axes.lines:
                axes.legend(loc="best", fontsize="small")
        with atomic_path(folder / "progress.png") as partial:
            figure.savefig(partial)
