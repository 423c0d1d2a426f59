"""Which cases deserve a look, and why. No rule counts a scan's size against it."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from statistics import median
from typing import NamedTuple

import numpy as np

from vesselseg.errors import listed
from vesselseg.report.figures import FLOODED, Figures

# These limits are conventions and round figures. None was fitted to a dataset.
_LOW_SCORES = {"Dice": 0.7, "clDice": 0.6}
_DICE_GAP = 0.05  # below the median, for an outlier to matter
_FEWEST_CASES = 4  # that make a cohort
_OUTLYING = 3.5  # robust standard deviations (Iglewicz and Hoaglin)
_SIZE_RATIO = 1.5
_PIECES_RATIO = 3
_EXTRA_PIECES = 10
_USUAL_CLASS = 0.8  # of the cases hold it
_NAMES_SHOWN = 4

Cohort = Mapping[str, Figures]


class Reason(NamedTuple):
    text: str
    severity: float  # 1 to 10, by how surely something is wrong


def find_suspects(cohort: Cohort) -> dict[str, list[Reason]]:
    """The reasons against each case, the most severe first.

    A case with a reference is judged by that. Only the others are compared with the cohort's masks.
    """
    reasons = {case: list(_own_faults(figures)) for case, figures in cohort.items()}
    plausible = {case: figures for case, figures in cohort.items() if 0 < figures.share <= FLOODED}
    if len(plausible) >= _FEWEST_CASES:
        for case, reason in _odd_dice(plausible):
            reasons[case].append(reason)
        for rule in (_odd_amounts, _odd_pieces, _lacking_classes):
            for case, reason in rule(plausible):
                if cohort[case].by_class is None:
                    reasons[case].append(reason)
    return {case: sorted(found, key=lambda reason: -reason.severity) for case, found in reasons.items()}


def _own_faults(figures: Figures) -> Iterator[Reason]:
    by_class = figures.by_class or {}
    if not figures.share:
        if figures.by_class != {}:  # else the reference is empty too
            yield Reason("The mask is empty", 10)
        return
    if figures.share > FLOODED:
        yield Reason(f"The mask fills {figures.share:.0%} of the scan", 9)
    for name, limit in _LOW_SCORES.items():
        if (score := figures.score(name)) < limit:
            yield Reason(f"{name} is only {score:.2f}", 9 - 6 * score)
            break
    missed = [name for name, scores in by_class.items() if scores["n_ref"] and not scores["TP"]]
    if missed and len(by_class) > 1:
        yield Reason(f"Wholly missed: {listed(missed, _NAMES_SHOWN)}", 3)
    found, true = (
        sum(scores[name] for scores in by_class.values()) for name in ("pieces_pred", "pieces_ref")
    )
    if true and _is_fragmented(found, true):
        counted = "pieces over all classes" if len(by_class) > 1 else "pieces"
        yield Reason(f"{found:.0f} {counted}, where the reference has {true:.0f}", 1)


def _odd_amounts(cohort: Cohort) -> Iterator[tuple[str, Reason]]:
    """Too much or too little vessel for the scan's size.

    Cropping or padding a scan to its vessels changes their density and not their amount, so both must be odd.
    """
    for title, name in (("volume", "volume_mm3"), ("length", "length_mm")):
        amounts = {case: amount for case, one in cohort.items() if (amount := getattr(one, name)) > 0}
        densities = {case: math.log(amount / cohort[case].scan_mm3) for case, amount in amounts.items()}
        for case, gap in _outliers(densities):
            own_gap = math.log(amounts[case] / median(amounts.values()))
            if min(abs(gap), own_gap * np.sign(gap)) >= math.log(_SIZE_RATIO):
                ratio = f"{math.exp(gap):.1f}×" if gap > 0 else f"{100 * math.exp(gap):.2g}% of"
                text = f"Vessel {title} for the scan's size is {ratio} the median"
                yield case, Reason(text, min(1 + abs(gap), 4))


def _odd_pieces(cohort: Cohort) -> Iterator[tuple[str, Reason]]:
    """Pieces for the length of vessel. Those that the scan's edge has cut off do not count."""
    rates = {
        case: (one.inner_pieces + 1) / one.length_mm for case, one in cohort.items() if one.length_mm > 0
    }
    for case, gap in _outliers({case: math.log(rate) for case, rate in rates.items()}):
        pieces = cohort[case].inner_pieces
        usual = max((pieces + 1) / math.exp(gap) - 1, 0)
        if _is_fragmented(pieces, usual):
            yield case, Reason(f"{pieces:.0f} loose pieces, where {usual:.0f} are usual for this length", 2)


def _odd_dice(cohort: Cohort) -> Iterator[tuple[str, Reason]]:
    scored = {case: dice for case, figures in cohort.items() if (dice := figures.score("Dice")) >= 0}
    for case, gap in _outliers(scored):
        if gap <= -_DICE_GAP and scored[case] >= _LOW_SCORES["Dice"]:
            yield case, Reason(f"Dice is {-gap:.2f} below the median", 2 - 6 * gap)


def _lacking_classes(cohort: Cohort) -> Iterator[tuple[str, Reason]]:
    """A small scan need not reach every vessel."""
    holders = Counter(name for figures in cohort.values() for name in figures.classes)
    usual = [name for name, count in holders.items() if count >= _USUAL_CLASS * (len(cohort) - 1)]
    smallest = median(figures.scan_mm3 for figures in cohort.values()) / _SIZE_RATIO
    for case, figures in cohort.items():
        lacking = [name for name in usual if name not in figures.classes]
        if lacking and figures.scan_mm3 >= smallest:
            yield case, Reason(f"Lacks what most cases have: {listed(lacking, _NAMES_SHOWN)}", 2)


def _outliers(values: Mapping[str, float]) -> Iterator[tuple[str, float]]:
    """Each outlier's gap to the median. The spread is the median gap, which outliers cannot sway."""
    if len(values) >= _FEWEST_CASES:
        gaps = np.array(list(values.values()))
        gaps -= np.median(gaps)
        limit = _OUTLYING * 1.4826 * np.median(np.abs(gaps))
        yield from ((case, gap) for case, gap in zip(values, gaps.tolist(), strict=True) if abs(gap) > limit)


def _is_fragmented(pieces: float, expected: float) -> bool:
    return pieces >= max(_PIECES_RATIO * expected, expected + _EXTRA_PIECES)
