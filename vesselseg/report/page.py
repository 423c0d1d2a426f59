"""The HTML page. Jinja escapes all text, and the page's policy lets it reach nothing outside itself."""

import hashlib
import math
from importlib.resources import files
from statistics import median
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from vesselseg import __version__
from vesselseg.io.files import printable
from vesselseg.report.cards import Card, length_unit
from vesselseg.report.figures import SCORES, Figures
from vesselseg.report.packing import base64
from vesselseg.report.projections import scale_bar

NIIVUE_VERSION = "0.69.0"

_ASSETS = files("vesselseg.report") / "assets"


class Column(NamedTuple):
    name: str
    title: str
    unit: str = ""
    scale: float = 1

    def of(self, figures: Figures) -> float:
        return figures.score(self.name) if self.name in SCORES else getattr(figures, self.name)

    def text(self, value: float) -> str:
        if math.isnan(value):
            return "–"
        if self.name in SCORES and not self.unit:
            return f"{value:.3f}"
        value *= self.scale
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def render_page(
    cards: dict[str, Card], reasons: dict[str, list[str]], *, failed: list[str], unpredicted: list[str]
) -> str:
    """The page, with the cases in the order of `reasons`."""
    environment = Environment(
        loader=PackageLoader("vesselseg.report", "assets"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    script = _asset("viewer.js") + _asset("page.js")
    columns = _columns(list(cards.values()))
    return environment.get_template("page.html").render(
        cases=[(printable(case), cards[case], texts) for case, texts in reasons.items()],
        suspects=sum(map(bool, reasons.values())),
        failed=[printable(case) for case in failed],
        unpredicted=[printable(case) for case in unpredicted],
        columns=columns,
        medians={column.name: _median(column, cards) for column in columns},
        score_names=SCORES,
        has_scans=holds_scan_data(cards),
        scans_in_viewer=sum(bool(card.volume["strips"]) for card in cards.values()),
        scale_bar=scale_bar,
        style=_asset("page.css"),
        script=script,
        script_hash=base64(hashlib.sha256(script.encode()).digest()),
        niivue=base64((_ASSETS / f"niivue-{NIIVUE_VERSION}.umd.js.gz").read_bytes()),
        niivue_version=NIIVUE_VERSION,
        licences=_asset("niivue-LICENSES.txt"),
        version=__version__,
    )


def holds_scan_data(cards: dict[str, Card]) -> bool:
    return any("Scan" in card.panels[0].images for card in cards.values())


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")


def _columns(cards: list[Card]) -> list[Column]:
    unit, scale = length_unit(all(card.is_microscopic for card in cards))
    scores = [
        Column("Dice", "Dice"),
        Column("clDice", "clDice"),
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


def _median(column: Column, cards: dict[str, Card]) -> float:
    defined = [value for card in cards.values() if not math.isnan(value := column.of(card.figures))]
    return median(defined) if defined else math.nan
