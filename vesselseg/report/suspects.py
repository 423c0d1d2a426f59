"""Which cases deserve a look, and why: by their own figures, and by how far they lie from the others'."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from vesselseg.errors import listed
from vesselseg.report.figures import FLOODED, Figures

_LOW_DICE = 0.5
_DICE_GAP = 0.05  # below the median, for an outlier to matter
_FEWEST_CASES = 4  # that make a cohort
_OUTLYING = 3.5  # robust standard deviations
_SIZE_RATIO = 1.5
_PIECES_RATIO = 3
_EXTRA_PIECES = 10
_USUAL_CLASS = 0.8  # of the cases hold it
_NAMES_SHOWN = 4


class Reason(NamedTuple):
    text: str
    weight: float  # 1 to 10, by how surely something is wrong


def find_suspects(cohort: Mapping[str, Figures]) -> dict[str, list[Reason]]:
    """The reasons against each case, weightiest first.

    Where there is a reference, that says which pieces and classes to expect, and not the cohort.
    """
    reasons = {case: list(_own_faults(figures)) for case, figures in cohort.items()}
    plausible = {case: figures for case, figures in cohort.items() if 0 < figures.share <= FLOODED}
    if len(plausible) >= _FEWEST_CASES:
        for rule in (_odd_sizes, _odd_pieces, _odd_dice, _lacking_classes):
            for case, reason in rule(plausible):
                reasons[case].append(reason)
    return {case: sorted(found, key=lambda reason: -reason.weight) for case, found in reasons.items()}


def _own_faults(figures: Figures) -> Iterator[Reason]:
    by_class = figures.by_class or {}
    if not figures.share:
        if figures.by_class != {}:  # else the reference is empty too
            yield Reason("The mask is empty", 10)
        return
    if figures.share > FLOODED:
        yield Reason(f"The mask fills {figures.share:.0%} of the scan", 9)
    if (dice := figures.score("Dice")) < _LOW_DICE:
        yield Reason(f"Dice is only {dice:.2f}", 8 - 6 * dice)
    missed = [name for name, scores in by_class.items() if scores["n_ref"] and not scores["TP"]]
    if missed and len(by_class) > 1:
        yield Reason(f"Wholly missed: {listed(missed, _NAMES_SHOWN)}", 3)
    found, true = (
        sum(scores[name] for scores in by_class.values()) for name in ("pieces_pred", "pieces_ref")
    )
    if true and _is_fragmented(found, true):
        counted = "pieces over all classes" if len(by_class) > 1 else "pieces"
        yield Reason(f"{found:.0f} {counted}, where the reference has {true:.0f}", 1)


def _odd_sizes(cohort: Mapping[str, Figures]) -> Iterator[tuple[str, Reason]]:
    for title, name in (("Volume", "volume_mm3"), ("Length", "length_mm")):
        sizes = {case: size for case, figures in cohort.items() if (size := getattr(figures, name)) > 0}
        for case, gap in _outliers({case: math.log(size) for case, size in sizes.items()}):
            if abs(gap) >= math.log(_SIZE_RATIO):
                amount = f"{math.exp(gap):.1f}×" if gap > 0 else f"{100 * math.exp(gap):.2g}% of"
                yield case, Reason(f"{title} is {amount} the median", min(1 + abs(gap), 4))


def _odd_pieces(cohort: Mapping[str, Figures]) -> Iterator[tuple[str, Reason]]:
    usual = float(np.median([figures.pieces for figures in cohort.values()]))
    for case, _ in _outliers({case: math.log1p(figures.pieces) for case, figures in cohort.items()}):
        if cohort[case].by_class is None and _is_fragmented(cohort[case].pieces, usual):
            yield case, Reason(f"{cohort[case].pieces:.0f} pieces, where the median is {usual:g}", 2)


def _odd_dice(cohort: Mapping[str, Figures]) -> Iterator[tuple[str, Reason]]:
    scored = {case: dice for case, figures in cohort.items() if (dice := figures.score("Dice")) >= 0}
    for case, gap in _outliers(scored):
        if gap <= -_DICE_GAP and scored[case] >= _LOW_DICE:
            yield case, Reason(f"Dice is {-gap:.2f} below the median", 2 - 6 * gap)


def _lacking_classes(cohort: Mapping[str, Figures]) -> Iterator[tuple[str, Reason]]:
    holders = Counter(name for figures in cohort.values() for name in figures.classes)
    usual = [name for name, count in holders.items() if count >= _USUAL_CLASS * (len(cohort) - 1)]
    for case, figures in cohort.items():
        if figures.by_class is None and (lacking := [name for name in usual if name not in figures.classes]):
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
