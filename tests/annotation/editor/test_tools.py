"""The editing operations, as plain functions."""

import numpy as np
import pytest
from editor_cases import (
    BLOB,
    BRANCH,
    DRAFT,
    MISSED,
    SCAN,
    SHAPE,
    SPECK,
    TRUNK,
    TWIG,
    as_mask,
    dice,
    distance_to,
    scan_of,
    tree,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import binary_dilation, gaussian_filter, label

from vesselseg.annotation.editor.actions import Action, plan_step
from vesselseg.annotation.editor.branches import branch_beyond, piece_at
from vesselseg.annotation.editor.brush import box_around, stroke
from vesselseg.annotation.editor.places import find_places
from vesselseg.annotation.editor.threshold import move_threshold
from vesselseg.annotation.editor.tracing import trace_vessel
from vesselseg.annotation.editor.volume import Volume
from vesselseg.errors import InputError

CUBE = np.ones((3, 3, 3))
points = st.tuples(*[st.integers(0, size - 1) for size in SHAPE])


@given(st.integers(0, 999))
def test_pieces_are_those_of_scipy_and_keep_to_one_class(seed):
    mask = np.random.default_rng(seed).choice(np.uint8([0, 1, 2]), (6, 7, 8), p=[0.75, 0.13, 0.12])
    point = tuple(np.argwhere(mask)[seed % np.count_nonzero(mask)])
    volume, pieces = Volume(mask, mask, (1, 1, 1)), label(mask == mask[point], CUBE)[0]
    assert np.array_equal(piece_at(volume, point), np.flatnonzero(pieces == pieces[point]))
    sizes = np.bincount(pieces.ravel())[pieces]
    assert np.array_equal(
        piece_at(volume, point, and_smaller=True), np.flatnonzero((pieces > 0) & (sizes <= sizes[point]))
    )


def test_a_click_may_be_beside_a_piece_but_not_far_from_it():
    assert np.array_equal(as_mask(piece_at(tree(), (21, 41, 50))), SPECK)
    with pytest.raises(InputError, match="Nothing is marked"):
        piece_at(tree(), (22, 40, 50))


def test_a_branch_goes_with_its_twigs_and_leaves_neither_stump_nor_dent():
    removed = as_mask(branch_beyond(tree(), (12, 16, 20)))
    assert (removed & TRUNK).sum() <= 5
    assert ((BRANCH | TWIG) & ~removed).sum() <= 10
    assert not (removed & (BLOB | SPECK)).any()


def test_a_branch_is_cut_at_the_click():
    removed = as_mask(branch_beyond(tree(), (12, 21, 21)))
    assert np.array_equal(removed[:, 21:], (BRANCH | TWIG)[:, 21:])
    assert not removed[:, :19].any()
    assert dice(as_mask(branch_beyond(tree(), (12, 32, 23))), TWIG) > 0.85


def test_a_bridge_goes_from_junction_to_junction():
    bridge = (distance_to([(12, 10, 36), (12, 22, 36), (12, 22, 20)]) <= 1.3) & ~DRAFT
    removed = as_mask(branch_beyond(tree(DRAFT | bridge), (12, 22, 31)))
    assert dice(removed, bridge) > 0.9
    assert label((DRAFT | bridge) & ~removed, CUBE)[1] == 3


@given(st.integers(0, 10**6))
def test_any_cut_leaves_the_larger_side_in_one_piece(number):
    point = tuple(np.argwhere(DRAFT)[number % DRAFT.sum()])
    piece, removed = (as_mask(tool(tree(), point)) for tool in (piece_at, branch_beyond))
    assert removed.any() and not (removed & ~piece).any()
    assert label(piece & ~removed, CUBE)[1] <= 1
    assert not piece[12, 10, 5] or removed.sum() < 0.7 * piece.sum()


@pytest.mark.parametrize(
    ("radius", "spacing", "contrast"),
    [(1.3, (1, 1, 1), 300), (2.5, (2.5, 1, 1), 300), (2, (1, 1, 1), -250), (6, (1.5, 1, 1), 150)],
)
def test_a_bent_vessel_is_traced_at_its_radius_on_an_empty_mask(radius, spacing, contrast):
    shape, turn = (int(30 / spacing[0]), 48, 56), np.linspace(0, np.pi, 30)
    arc = np.column_stack([11 + 2.5 * turn, 9 + 22 * np.sin(turn), 28 - 19 * np.cos(turn)])
    distances = distance_to(arc, shape, spacing)
    scan = scan_of((0.5 + radius - distances).clip(0, 1), contrast, noise=15)
    volume = Volume(scan, np.zeros(shape, np.uint8), tuple(0.4 * side for side in spacing))
    traced = as_mask(trace_vessel(volume, *np.rint(arc[[0, -1]] / spacing).astype(int).tolist()), shape)
    assert dice(traced, distances <= radius) > 0.85
    assert label(traced, CUBE)[1] == 1


def test_a_long_trace_follows_a_coil():
    turn = np.linspace(0, 3 * np.pi, 150)
    coil = np.column_stack([8 + 6 * turn, 40 + 22 * np.sin(turn), 40 + 22 * np.cos(turn)])
    truth = distance_to(coil, (72, 80, 80)) <= 1.7
    volume = Volume(scan_of(truth), np.zeros(truth.shape, np.uint8), (1, 1, 1))
    traced = trace_vessel(volume, *np.rint(coil[[0, -1]]).astype(int).tolist())
    assert dice(as_mask(traced, truth.shape), truth) > 0.85


def test_probabilities_lead_where_the_scan_shows_nothing():
    hidden = MISSED & (np.abs(np.arange(48) - 28) < 9)[:, None]
    scan = scan_of(TRUNK | MISSED & ~hidden)
    led, blind = (
        as_mask(trace_vessel(tree(TRUNK, scan, probability=probability), (12, 14, 41), (12, 42, 40)))
        for probability in (MISSED * np.uint8(120), None)
    )
    assert (led & hidden).sum() > 0.5 * hidden.sum() > (blind & hidden).sum()
    assert label(led, CUBE)[1] == 1


@settings(max_examples=15)
@given(points, points)
def test_any_two_clicks_give_one_piece_or_a_message(start, stop):
    try:
        traced = as_mask(trace_vessel(tree(), start, stop))
    except InputError as error:
        assert "Use the brush" in str(error)
    else:
        assert traced[start] and traced[stop] and label(traced, CUBE)[1] == 1


def test_a_trace_takes_the_class_that_it_starts_on_and_stays_in_the_region():
    region = np.ones(SHAPE, bool)
    region[:, 38:] = False
    step, _ = plan_step(
        tree(2 * DRAFT, region=region), Action(tool="trace", points=[(12, 10, 40), (12, 42, 40)])
    )
    assert set(step.after) == {2} and set(step.before) == {0}
    assert dice(as_mask(step.keys), MISSED & region) > 0.85
    assert region.take(step.keys).all()


@pytest.mark.parametrize("sign", [1, -1])
def test_the_threshold_drops_the_faint_and_grows_along_joined_vessels_only(sign):
    scan = sign * scan_of(TRUNK + MISSED + BLOB + 0.4 * BRANCH)
    volume = tree(TRUNK | BRANCH, scan)
    less, more = (move_threshold(volume, amount) for amount in (-0.4, 0.3))
    assert dice(as_mask(less.keys), BRANCH) > 0.95
    assert 500 < sign * less.level < 600
    assert as_mask(more.keys)[:, 15:].sum() > 0.5 * MISSED[:, 15:].sum()
    assert not (as_mask(more.keys) & ~binary_dilation(TRUNK | MISSED)).any()
    assert not len(move_threshold(volume, 0).keys)


@given(st.floats(-1, 1), st.floats(0, 1), st.booleans(), st.none() | points)
def test_the_threshold_is_monotone_and_spares_what_it_must(amount, share, with_probability, middle):
    probability = (255 * gaussian_filter((DRAFT | MISSED) * 1.0, 1)).astype(np.uint8)
    volume, kept = tree(probability=probability if with_probability else None), np.flatnonzero(TWIG | MISSED)
    box = middle and box_around(volume, middle, 9)
    far, near = (
        as_mask(move_threshold(volume, one, box=box, kept=kept).keys) for one in (amount, share * amount)
    )
    assert not (near & ~far).any()
    assert not far.take(kept).any()
    assert not (far & (DRAFT if amount > 0 else ~DRAFT)).any()
    assert not middle or np.abs(np.argwhere(far) - middle).max(initial=0) <= 9


def test_with_probabilities_the_threshold_is_exact_and_finds_separate_vessels():
    probability = (200 * TRUNK + 100 * BRANCH + 40 * BLOB).astype(np.uint8)
    volume = tree(TRUNK | BRANCH, probability=probability)
    assert np.array_equal(as_mask(move_threshold(volume, 1).keys), BLOB)
    keys, level = move_threshold(volume, -0.5)
    assert np.array_equal(as_mask(keys), BRANCH) and level == pytest.approx(150 / 255)


def test_a_local_threshold_starts_a_vessel_at_the_cursor_and_growth_keeps_classes():
    action = Action(tool="threshold", points=[(12, 30, 46)], radius_mm=5, amount=0.5, value=2)
    step, _ = plan_step(tree(np.zeros(SHAPE)), action)
    assert dice(as_mask(step.keys)[:, 25:36], MISSED[:, 25:36]) > 0.8 and set(step.after) == {2}
    step, _ = plan_step(tree(3 * TRUNK + BLOB), Action(tool="threshold", amount=0.3))
    assert set(step.after[MISSED.take(step.keys) & (step.keys // 56 % 48 < 18)]) == {3}


def test_the_brush_is_round_in_mm_and_leaves_no_gaps():
    volume = Volume(SCAN, DRAFT.view(np.uint8), (2.0, 0.5, 0.5))
    ball = as_mask(stroke(volume, [(5, 9, 0)], 2))
    assert np.array_equal(ball, distance_to([(10, 4.5, 0)] * 2, spacing=volume.spacing) <= 2)
    flat = as_mask(stroke(volume, [(5, 9, 0)], 2, axis=0))
    assert np.array_equal(flat[5], ball[5]) and flat.sum() == ball[5].sum()
    line = as_mask(stroke(volume, [(5, 9, 0), (5, 30, 40), (5, 30, 40), (5, 20, 40)], 0))
    assert (line.sum(), label(line, CUBE)[1]) == (51, 1)


def test_places_are_the_early_end_and_the_loose_pieces_and_what_a_model_doubts():
    stump = MISSED & (np.arange(48) < 24)[:, None]
    places = find_places(tree(DRAFT | stump))
    assert [place.question[:13] for place in places] == ["A vessel ends", "A loose piece", "A loose piece"]
    assert places[0].point == pytest.approx((12, 23, 44), abs=2)
    assert BLOB[places[1].point] and SPECK[places[2].point]
    first = find_places(tree(probability=(255 * DRAFT + 110 * MISSED).astype(np.uint8)))[0]
    assert MISSED[first.point] and "missed" in first.question
    assert find_places(tree(np.zeros(SHAPE))) == find_places(tree(np.ones(SHAPE))) == []


def test_doubt_is_judged_by_the_threshold_that_made_the_mask():
    probability = (255 * DRAFT).astype(np.uint8)
    probability[binary_dilation(TRUNK) & ~DRAFT] = 20
    probability[BRANCH | TWIG], probability[MISSED & ~DRAFT] = 30, 18
    places = find_places(tree(probability=probability))
    assert any(MISSED[place.point] and "missed" in place.question for place in places)
