from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from report_cases import GRID, bar

from vesselseg.report.figures import Figures, figures_of, measure_vessels
from vesselseg.report.suspects import find_suspects

USUAL = Figures(
    volume_mm3=1000, length_mm=500, pieces=8, inner_pieces=8, share=0.01, classes=("artery", "vein")
)


def scored(dice):
    scores = {"Dice": dice, "clDice": dice, "TP": 5, "n_ref": 9, "pieces_pred": 8, "pieces_ref": 8}
    return replace(USUAL, by_class={"artery": scores})


def measured(mask, reference=None):
    return figures_of(GRID, mask, reference, None, measure_vessels(GRID, mask, None))


def reasons(cohort):
    found = find_suspects(dict(enumerate(cohort)))
    return {case: [reason.text for reason in against] for case, against in found.items() if against}


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"volume_mm3": 3000, "share": 0.03}, "Vessel volume for the scan's size is 3.0× the median"),
        ({"length_mm": 100, "inner_pieces": 2}, "Vessel length for the scan's size is 20% of the median"),
        ({"inner_pieces": 90}, "90 loose pieces, where 8 are usual for this length"),
        ({"classes": ("artery",)}, "Lacks what most cases have: vein"),
        ({"share": 0, "volume_mm3": 0}, "The mask is empty"),
        ({"share": 0.8}, "The mask fills 80% of the scan"),
    ],
)
def test_the_odd_case_is_found_without_references(change, reason):
    assert reasons([USUAL] * 3 + [replace(USUAL, **change)]) == {3: [reason]}


def resized(factor, density=1.0):
    """The mask of a scan with `factor` times as much vessel."""
    amounts = {name: getattr(USUAL, name) * factor for name in ("volume_mm3", "length_mm", "inner_pieces")}
    return replace(USUAL, **amounts, share=USUAL.share * density)


@given(st.lists(st.floats(0.85, 1.2), max_size=30))
def test_ordinary_variation_is_not_suspect(factors):
    assert not reasons(resized(factor, density=factor) for factor in factors)


@given(st.floats(0.01, 30))
def test_the_size_of_a_scan_is_not_suspect(factor):
    assert not reasons([USUAL] * 4 + [resized(factor)])
    assert not reasons([USUAL] * 4 + [resized(1, density=factor)])  # padded or cropped, with all its vessels


def test_a_crop_may_be_dense_lack_classes_and_cut_vessels():
    comb = np.zeros(GRID.shape, np.uint8)
    comb[::2, :, 3] = comb[5, 5:9, 9] = 1
    figures = measured(comb)
    assert (figures.pieces, figures.inner_pieces, figures.scan_mm3) == (13, 1, pytest.approx(24 * 32 * 40))
    assert not reasons([USUAL] * 4 + [replace(resized(0.2, density=5), pieces=40, classes=("artery",))])


def test_a_varied_or_tiny_cohort_has_no_outliers():
    assert not reasons(resized(factor, density=factor) for factor in np.geomspace(0.1, 10, 9))
    assert not reasons([USUAL, USUAL, resized(9, density=9)])


def test_dice_is_judged_alone_and_against_the_cohort():
    found = reasons(map(scored, [0.9, 0.9, 0.9, 0.91, 0.88, 0.7, 0.3]))
    assert found == {5: ["Dice is 0.20 below the median"], 6: ["Dice is only 0.30"]}


def test_the_reference_says_what_to_expect():
    dashed, nothing = bar(), bar(value=0)
    dashed[:, ::2] = 0
    pairs = [(nothing, nothing), (bar(), nothing), (dashed, bar()), (bar(), bar() + bar(0, value=2))]
    found = [reasons([measured(*pair)]).get(0) for pair in pairs]
    assert found == [
        None,
        ["Dice is only 0.00"],
        ["Dice is only 0.67", "12 pieces, where the reference has 1"],
        ["Dice is only 0.50", "Wholly missed: Class 2"],
    ]
