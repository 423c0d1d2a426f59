import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from vessel_shapes import CLINICAL_AXES, Pipe, Tube, bump, line, measured, narrowed, trunk, turned

from vesselseg import measure_mask

FINE = CLINICAL_AXES["isotropic"]


@pytest.mark.parametrize("axes", CLINICAL_AXES)
@pytest.mark.parametrize(
    ("radius", "percent", "length", "options"),
    [
        (3, 70, 4, {}),
        (2, 25, 8, {}),
        (2, 50, 24, {}),
        (3, 60, 8, {"eccentric": True}),
        (2.5, 50, 8, {"taper": 0.015}),
    ],
)
def test_a_stenosis_has_its_grade_place_and_length(radius, percent, length, options, axes):
    pipe = narrowed(radius, percent, length, place=4, **options)
    (segment,) = measured(pipe, CLINICAL_AXES[axes], seed=7).segments.itertuples()
    assert segment.stenosis_percent == pytest.approx(percent, abs=5)
    assert segment.stenosis_x_mm == pytest.approx(4, abs=0.15 * length)
    assert abs(segment.stenosis_x_mm - segment.start_x_mm) == pytest.approx(
        segment.stenosis_distance_mm, abs=1
    )
    assert segment.stenosis_length_mm == pytest.approx(0.75 * length, rel=0.2, abs=1)
    assert segment.stenosis_reference_mm == pytest.approx(
        2 * radius * (1 - 4 * options.get("taper", 0)), rel=0.05
    )
    assert segment.widening_percent == 0


@settings(max_examples=12)
@given(st.floats(1.2, 3), st.floats(0, 0.02), st.sampled_from(list(CLINICAL_AXES)), st.integers(0, 999))
def test_a_healthy_taper_has_no_lesion(radius, taper, axes, seed):
    summary = measured(Pipe(lambda x: radius * (1 - taper * x), 30), CLINICAL_AXES[axes], seed).summary
    assert summary["stenosis_percent"] == summary["widening_percent"] == 0


def test_the_vessel_between_two_aneurysms_is_no_stenosis():
    pipe = Pipe(lambda x: 2 + 2 * bump(x, 8, -7) + bump(x, 8, 7), 60)
    (segment,) = measured(pipe, FINE).segments.itertuples()
    assert (segment.widening_percent, segment.widening_x_mm) == pytest.approx((100, -7), rel=0.1)
    assert segment.stenosis_percent == 0


def test_the_worse_of_two_stenoses_is_given():
    pipe = Pipe(lambda x: 3 - 1.2 * bump(x, 6, -6) - 1.8 * bump(x, 6, 6), 50)
    (segment,) = measured(pipe, FINE).segments.itertuples()
    assert (segment.stenosis_percent, segment.stenosis_x_mm) == pytest.approx((60, 6), rel=0.08)


@pytest.mark.parametrize("place", [6, 7, 8])
def test_a_stenosis_at_the_origin_of_a_branch(place):
    class Branched(Pipe):
        def holds(self, places):
            branch = Pipe(lambda x: 2.5 - 1.5 * bump(x + 15, 6, place), 30)
            return Pipe(5, 40).holds(places) | branch.holds(places[..., [1, 0, 2]] - (15, 0, 0))

    segments = measured(Branched(30), 0.6 * np.eye(3)).segments.sort_values("radius_mean_mm")
    assert segments["stenosis_percent"].tolist() == pytest.approx([60, 0, 0], abs=5)


def test_a_stenosis_across_a_class_border_keeps_its_reference():
    mask, grid = narrowed(3, 60, 8).draw(FINE)
    x = grid.to_patient(np.moveaxis(np.indices(grid.shape), 0, -1))[..., 0]
    classes = measure_mask(mask * np.where(x < 1, 1, 2), grid.affine).classes
    assert classes["stenosis_percent"].tolist() == pytest.approx([60, 0], abs=5)


def test_a_vessel_under_three_voxels_wide_is_not_graded():
    assert np.isnan(measured(Pipe(1)).summary["stenosis_percent"])


@pytest.mark.parametrize("case", range(1, 5))
def test_few_segments_of_a_real_tree_have_a_severe_stenosis(shared, case):
    segments = measure_mask(shared / f"data/trees/topcow_ct_00{case}.nii.gz").segments
    assert (segments["stenosis_percent"] >= 50).mean() < 0.05


def branch_of(radius, length):
    """The row of a branch that leaves a wide trunk. Its `radius` is a function of the way from the axis."""

    class Branched(Pipe):
        def holds(self, places):
            branch = Pipe(lambda x: radius(x + length / 2), length)
            return Pipe(5, 40).holds(places) | branch.holds(places[..., [1, 0, 2]] - (length / 2, 0, 0))

    segments = measured(Branched(length, 40), 0.6 * np.eye(3)).segments
    return segments.loc[segments[["start_y_mm", "end_y_mm"]].max(axis=1).idxmax()]


@pytest.mark.parametrize("end", [18, 28])
def test_a_long_stenosis_at_the_origin_of_a_branch_is_graded_against_its_healthy_side(end):
    branch = branch_of(lambda x: np.interp(x, [end, end + 3], [1, 2.5]), 48)
    assert branch["stenosis_percent"] == pytest.approx(60, abs=7)
    assert branch["stenosis_reference_mm"] == pytest.approx(5, abs=0.3)


def test_a_step_with_too_short_a_healthy_side_is_left_empty():
    assert np.isnan(branch_of(lambda x: np.interp(x, [20, 22], [1.2, 3]), 32)["stenosis_percent"])


@pytest.mark.parametrize("radii", [(1, 2.5), (3, 1)])
def test_a_branch_that_tapers_either_way_has_no_stenosis(radii):
    assert branch_of(lambda x: np.interp(x, [5, 36], radii), 36)["stenosis_percent"] == 0


def test_a_step_towards_a_free_end_is_left_empty():
    pipe = Pipe(lambda x: np.interp(x, [0, 2], [3, 1.2]), 50)
    assert np.isnan(measured(pipe, FINE).summary["stenosis_percent"])


@pytest.mark.parametrize("with_scan", [False, True])
@pytest.mark.parametrize("radii", [(3, 1.2), (1, 4), (5, 2)])
@pytest.mark.parametrize("axes", [FINE, np.diag([0.4, 0.4, 0.8]), np.diag([0.8, 0.4, 0.4])])
def test_a_sharp_step_along_an_image_axis_is_no_lesion(axes, radii, with_scan):
    pipe = Pipe(lambda x: np.where(x < 0, *radii), 50)
    mask, grid = pipe.draw(axes, turn=False)
    found = measure_mask(mask, grid.affine, scan=pipe.image(grid) if with_scan else None)
    assert np.isnan(found.summary["stenosis_percent"])
    assert (found.summary["ungraded_narrowings"], found.summary["widening_percent"]) == (1, 0)
    diameters = found.points.query("abs(x_mm) < 8")["diameter_mm"]
    assert [diameters.min(), diameters.max()] == pytest.approx(2 * np.sort(radii), abs=0.3)


@pytest.mark.parametrize(("inner", "column", "percent"), [(1.5, "stenosis", 50), (4.5, "widening", 50)])
@pytest.mark.parametrize("seed", range(3))
def test_square_shoulders_add_nothing_to_a_grade(inner, column, percent, seed):
    mask, grid = Pipe(lambda x: np.where(abs(x) < 5, inner, 3), 60).draw(0.4 * np.eye(3), seed, turn=False)
    assert measure_mask(mask, grid.affine).summary[f"{column}_percent"] == pytest.approx(percent, abs=5)


def test_an_ungraded_narrowing_empties_a_total_of_0_but_not_a_graded_one():
    step = [Tube(line((0, 0, 0), (25, 0, 0)), 3, flat=True), Tube(line((20, 0, 0), (45, 0, 0)), 1.2)]
    healthy = [Tube(line((0, -12, 0), (30, -12, 0)), 2)]
    found = measured(turned(step + healthy, seed=1), 0.6 * np.eye(3))
    assert found.segments["ungraded_narrowings"].tolist() == [1, 0]
    assert found.segments["stenosis_percent"][1] == 0
    for totals in (found.summary, found.classes.iloc[0]):
        assert np.isnan(totals["stenosis_percent"])
        assert totals["ungraded_narrowings"] == 1
    graded = [Tube(tube.curve - (0, 28, 0), tube.radius, flat=tube.flat) for tube in trunk(3, 1.5, 3)]
    summary = measured(turned(step + graded, seed=1), 0.6 * np.eye(3)).summary
    assert (summary["stenosis_percent"], summary["ungraded_narrowings"]) == (pytest.approx(50, abs=6), 1)


@pytest.mark.parametrize(
    ("radii", "grades"),
    [
        ((3, 1.5, 3), [50]),
        ((3, 1.5, 2.5), [40]),
        ((3, 0.75, 3), [75]),
        ((3, 1.5, 1.5, 3), [50, 50]),
        ((3, 2.2, 1.5), []),
    ],
)
def test_a_segment_that_is_narrow_throughout_is_graded_against_its_neighbours(radii, grades):
    found = measured(turned(trunk(*radii), seed=3), 0.6 * np.eye(3))
    assert found.segments.query("stenosis_percent > 0")["stenosis_percent"].tolist() == pytest.approx(
        grades, abs=6
    )
    assert found.summary["ungraded_narrowings"] == 0


SIDE_BY_SIDE = [Tube(line((-20, y, 0), (20, y, 0)), 3) for y in (0, 25)]
BYPASS = [Tube(line((25, 15, 0), (50, 15, 0)), 1)]


@pytest.mark.parametrize(
    "tubes",
    [[*SIDE_BY_SIDE, Tube(line((0, 0, 0), (0, 25, 0)), 1.5)], trunk(3, 1.5, 3) + BYPASS],
    ids=["communicating", "in a loop"],
)
def test_a_link_that_may_be_thin_by_nature_is_left_empty(tubes):
    found = measured(tubes, 0.6 * np.eye(3))
    (link,) = found.segments.query("1.3 < radius_mean_mm < 1.8").itertuples()
    assert np.isnan([link.stenosis_percent, found.summary["stenosis_percent"]]).all()
    assert link.ungraded_narrowings == 1
