"""Tables as CSV files that are safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from vesselseg.io.files import PathLike, write_text

if TYPE_CHECKING:
    import pandas as pd

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_csv(path: PathLike, frame: pd.DataFrame) -> None:
    """Write the columns without the index. Text that a spreadsheet would run gets a ' in front."""
    safe = frame.rename(columns=as_text)
    for position, dtype in enumerate(frame.dtypes):
        if dtype.kind not in "biuf":
            safe.isetitem(position, frame.iloc[:, position].astype(object).map(as_text))
    write_text(Path(path), safe.to_csv(index=False, lineterminator="\r\n"))


def as_csv(rows: Iterable[Iterable[object]]) -> str:
    """For prediction's small tables: importing pandas would add a tenth to the time that a head takes."""
    text = io.StringIO()
    csv.writer(text).writerows(map(as_text, row) for row in rows)
    return text.getvalue()


def as_text(cell: object) -> object:
    runs = isinstance(cell, str) and (cell.startswith(_FORMULA_STARTS) or cell.lstrip().startswith("="))
    return f"'{cell}" if runs else cell
