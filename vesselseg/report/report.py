"""Write one HTML file that shows a cohort's masks, with the suspect cases first."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from vesselseg.analysis.metrics.evaluation import find_labels
from vesselseg.batch import Outcome, run_cases
from vesselseg.datasets.finding import Sources
from vesselseg.errors import InputError, listed, unknown_name
from vesselseg.io.cases import refuse_overwriting
from vesselseg.io.classes import Labels
from vesselseg.io.files import PathLike, printable, write_text
from vesselseg.io.formats.slicer import labels_by_name
from vesselseg.report.cards import Card, CardMaker
from vesselseg.report.figures import Figures
from vesselseg.report.page import holds_scan_data, render_page
from vesselseg.report.pairing import Pairing, pair_cases, stored_warnings
from vesselseg.report.scene import Window, check_window
from vesselseg.report.suspects import Reason, find_suspects

logger = logging.getLogger(__name__)

_SCANS_IN_VIEWER = 3


@dataclass(frozen=True)
class ReportedCase:
    """A case's `figures`, and the `reasons` why it is suspect, which are empty if it is not."""

    figures: Figures
    reasons: list[str]


def write_report(
    scans: Sources,
    predictions: Sources,
    output: PathLike,
    *,
    references: Sources | None = None,
    labels: Labels | PathLike | None = None,
    view: Sequence[str] | None = None,
    window: Window | None = None,
    scan_data: bool = True,
    channel: int | str | None = None,
) -> Outcome[ReportedCase]:
    """Write one HTML file that shows each mask on its scan, with the suspect cases first.

    Parameters
    ----------
    scans, predictions : path or list of paths
        Files, folders or patterns of each. Files are matched by case name. The warnings in a
        `cases.csv` beside the masks are shown too.
    output : path
        The file to write, ending in .html.
    references : path, optional
        True labels, which add scores and a picture of the errors.
    labels : Labels or path, optional
        The classes, or a dataset.json that names them. By default the one beside the references' folder,
        or with no references the one beside the masks or their folder.
    view : sequence of str, optional
        The cases whose scans the slice viewer holds. By default the first three of the table.
    window : (float, float), optional
        The scan values shown as black and as white. By default they are chosen for each scan.
    scan_data : bool
        If false, no voxel of a scan is read, and the file holds masks only.
    channel : int or str, optional
        Of scans that hold several channels, the one to show: its number, from 1, or its name.

    Returns
    -------
    Outcome of ReportedCase
        `done` is in the order of the table.
    """
    output = Path(output)
    check_window(window)
    pairing = pair_cases(scans, predictions, references)
    _check_call(output, pairing, view, scan_data)
    _warn_of_unpaired(pairing, references is not None)
    truths = [files.reference for files in pairing.cases.values() if files.reference]
    declared = find_labels(labels, (truths or pairing.inputs)[0]) if labels or truths else None
    if truths and not declared:
        declared = labels_by_name(truths, [files.prediction for files in pairing.cases.values()])
    maker = CardMaker(pairing.cases, declared, window, scan_data, channel)
    if view is None and len(pairing.cases) <= _SCANS_IN_VIEWER:
        view = list(pairing.cases)

    viewed = set(view or ())
    made = run_cases(lambda case: maker.card(case, with_scan=case in viewed), pairing.cases, title="Drawing")
    made.failed |= pairing.failed
    cards, reasons = made.done, _ranked_reasons(made.done, pairing)
    if view is None and scan_data:
        firsts = [case for case in reasons if pairing.cases[case].scan][:_SCANS_IN_VIEWER]
        for case, volume in run_cases(maker.volume_with_scan, firsts, title="Packing").done.items():
            cards[case] = replace(cards[case], volume=volume)

    if not cards and output.exists():  # an earlier report is better than an empty one
        return Outcome(failed=made.failed)
    write_text(output, render_page(cards, reasons, failed=list(made.failed), unpredicted=pairing.unpredicted))
    if holds_scan_data(cards):
        logger.warning(
            "%s holds scan data, and a head scan or its projections can show a face. "
            "Share it as you would the scans, or write it with --no-scan-data.",
            printable(output),
        )
    return Outcome({case: ReportedCase(cards[case].figures, reasons[case]) for case in reasons}, made.failed)


def _check_call(output: Path, pairing: Pairing, view: Sequence[str] | None, scan_data: bool) -> None:
    if output.suffix.lower() not in (".html", ".htm") or output.is_dir():
        raise InputError(printable(f"{output} is no HTML file. Name one, such as report.html."))
    refuse_overwriting([output], pairing.inputs)
    if view and not scan_data:
        raise InputError("--view puts scans into the report, and --no-scan-data forbids that. Drop one.")
    for case in view or ():
        if case not in pairing.cases:
            raise unknown_name("case", case, pairing.cases)


def _warn_of_unpaired(pairing: Pairing, has_references: bool) -> None:
    cases = pairing.cases.items()
    lacking = {
        "prediction, and not shown": pairing.unpredicted,
        "scan, and shown without": [case for case, files in cases if not files.scan],
        "reference, and not scored": [
            case for case, files in cases if has_references and not files.reference
        ],
    }
    for what, names in lacking.items():
        if names:
            logger.warning("Cases with no %s: %s.", what, printable(listed(names)))


def _ranked_reasons(cards: dict[str, Card], pairing: Pairing) -> dict[str, list[str]]:
    """Each case's reasons. Cases with warnings come first, then the most suspect, then the lowest Dice."""
    reasons = find_suspects({case: card.figures for case, card in cards.items()})
    warnings = stored_warnings(pairing.cases)
    for case in cards:
        if not pairing.cases[case].scan:
            reasons[case].append(Reason("No scan has this name", 1))

    def rank(case: str) -> tuple[bool, float, float, float]:
        severities, dice = [reason.severity for reason in reasons[case]], cards[case].figures.score("Dice")
        worst = max(severities, default=0)
        return not warnings[case], -worst, -sum(severities), math.inf if math.isnan(dice) else dice

    return {case: warnings[case] + [one.text for one in reasons[case]] for case in sorted(cards, key=rank)}
