"""The report's figures as people read them: titles, units and meanings, and the table as a CSV file."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from vesselseg.io.files import printable
from vesselseg.io.tables import as_text
from vesselseg.report.cards import Card, length_unit
from vesselseg.report.figures import SCORES, Figures

_MEANINGS = {
    "Dice": "How well the mask overlaps the reference, from 0 to 1. Thick vessels count most.",
    "clDice": "How much of each one's centrelines lies within the other, from 0 to 1. Thin vessels count as "
    "much as thick ones.",
    "NSD": "The share of both surfaces that lies within 1 mm of the other (in microscopy, within one voxel).",
    "sensitivity": "The share of the reference's voxels that the mask found.",
    "precision": "The share of the mask's voxels that are vessel in the reference.",
    "HD95_mm": "The distance within which 95% of the surfaces lie from each other. Lower is better.",
    "volume_mm3": "The volume of all vessels in the mask.",
    "length_mm": "The length of all centrelines in the mask.",
    "pieces": "The number of parts of the mask that do not touch each other.",
}


class Column(NamedTuple):
    name: str
    title: str
    unit: str = ""
    scale: float = 1

    @property
    def meaning(self) -> str:
        return _MEANINGS[self.name]

    def of(self, figures: Figures) -> float:
        return figures.score(self.name) if self.name in SCORES else getattr(figures, self.name)

    def text(self, value: float) -> str:
        if math.isnan(value):
            return "–"
        if self.name in SCORES and not self.unit:
            return f"{value:.3f}"
        value *= self.scale
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def columns_for(cards: Sequence[Card]) -> list[Column]:
    unit, scale = length_unit(all(card.is_microscopic for card in cards))
    scores = [
        Column("Dice", "Dice"),
        Column("clDice", "clDice"),
        Column("NSD", "NSD"),
        Column("sensitivity", "Sensitivity"),
        Column("precision", "Precision"),
        Column("HD95_mm", "HD95", unit, scale),
    ]
    return [
        *(scores if any(card.figures.by_class is not None for card in cards) else []),
        Column("volume_mm3", "Volume", f"{unit}³", scale**3),
        Column("length_mm", "Length", unit, scale),
        Column("pieces", "Pieces"),
    ]


def as_csv(cards: Mapping[str, Card], reasons: Mapping[str, list[str]], columns: Sequence[Column]) -> bytes:
    """A row for each case, in mm. The byte order mark tells a spreadsheet that the names are UTF-8."""
    table = pd.DataFrame({"case": [as_text(printable(case)) for case in reasons]})
    for column in columns:
        table[column.name] = [column.of(cards[case].figures) for case in reasons]
    table["reasons"] = [as_text(" | ".join(texts)) for texts in reasons.values()]
    return table.to_csv(index=False, float_format="%.8g", lineterminator="\r\n").encode("utf-8-sig")
