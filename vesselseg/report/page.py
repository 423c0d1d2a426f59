"""The HTML page. Jinja escapes all text, and the page's policy lets it reach nothing outside itself."""

import math
from statistics import median

from vesselseg import __version__
from vesselseg.io.files import printable
from vesselseg.report.cards import Card
from vesselseg.report.columns import Column, as_csv, columns_for
from vesselseg.report.figures import SCORES
from vesselseg.report.packing import base64
from vesselseg.report.projections import scale_bar
from vesselseg.report.templates import fill_template


def render_page(
    cards: dict[str, Card], reasons: dict[str, list[str]], *, failed: list[str], unpredicted: list[str]
) -> str:
    """The page, with the cases in the order of `reasons`."""
    columns = columns_for(list(cards.values()))
    return fill_template(
        "vesselseg.report",
        "page",
        ["unpack.js", "straightened.js", "page.js"],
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
        csv=base64(as_csv(cards, reasons, columns)),
        version=__version__,
    )


def holds_scan_data(cards: dict[str, Card]) -> bool:
    return any("Scan" in card.panels[0].images for card in cards.values())


def _median(column: Column, cards: dict[str, Card]) -> float:
    defined = [value for card in cards.values() if not math.isnan(value := column.of(card.figures))]
    return median(defined) if defined else math.nan
