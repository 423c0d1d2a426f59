from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from vessel_shapes import (
    AXES,
    STRAIGHT,
    Pipe,
    Tube,
    blobs,
    companions,
    draw,
    line,
    measured,
    narrowed,
    shape_counts,
    turned,
)

from vesselseg import measure_mask
from vesselseg.analysis.graph.seams import open_seams
from vesselseg.geometry.grid import Grid
from vesselseg.geometry.orientation import Layout
from vesselseg.io.scans import Scan

TWO_VESSELS, FORK = [2, 0, 4, 0, 2], [3, 1, 3, 0, 1]


def places_of(grid):
    return np.moveaxis(grid.to_patient(np.moveaxis(np.indices(grid.shape), 0, -1)), -1, 0)


@pytest.mark.parametrize("axes", ["isotropic", "anisotropic"])
@pytest.mark.parametrize(("first", "second", "overlap"), [(3, 3, 0.1), (2, 2, 0.1), (5, 2, 0), (2, 5, 0)])
def test_two_classes_side_by_side_are_two_vessels(first, second, overlap, axes):
    measurement = measured(turned(companions(first, second, overlap), seed=3), AXES[axes])
    assert shape_counts(measurement) == TWO_VESSELS
    assert measurement.classes["radius_mean_mm"].tolist() == pytest.approx([first, second], rel=0.06)
    assert measurement.classes["length_mm"].tolist() == pytest.approx([60, 60], abs=2.5)
    assert measurement.summary["stenosis_percent"] == 0


def test_the_scan_gives_the_diameters_of_vessels_that_touch():
    mask, grid = draw(turned(companions(3, 3), seed=1))
    measurement = measure_mask(mask, grid.affine, scan=ndimage.gaussian_filter(100.0 * (mask > 0), 0.6))
    assert measurement.classes["diameter_mean_mm"].tolist() == pytest.approx([6, 6], rel=0.07)


def test_classes_that_cross_twice_make_no_loop():
    bow = np.concatenate([line((10, -15, 4.5), (20, 15, 4.5)), line((20, 15, 4.5), (50, -15, 4.5))])
    assert shape_counts(measured(turned([Tube(STRAIGHT, 3), Tube(bow, 2, label=2)], seed=0))) == TWO_VESSELS


def test_a_branch_that_comes_back_to_touch_its_parent_is_joined_only_at_its_origin():
    corners = [(10, 0, 0), (15, 15, 0), (30, 15, 4.5), (45, -15, 4.5)]
    branch = np.concatenate([line(*ends) for ends in pairwise(corners)])
    assert shape_counts(measured(turned([Tube(branch, 2, label=2), Tube(STRAIGHT, 3)], seed=0))) == FORK


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("start", "bend"), [((10, 0, 0), (35, 5, 0)), ((20, 4.3, 0), (32, 4.3, 0))])
def test_a_branch_that_leaves_along_its_parent_stays_joined(start, bend, seed):
    branch = np.concatenate([line(start, bend), line(bend, (50, 25, 0))])
    assert shape_counts(measured(turned([Tube(branch, 1.5, label=2), Tube(STRAIGHT, 3)], seed))) == FORK


def test_companions_that_change_class_together_are_two_whole_vessels():
    mask, grid = draw(companions(3, 3), AXES["oblique"])
    measurement = measure_mask(mask * np.where(places_of(grid)[0] > 25, 3, 1), grid.affine)
    assert shape_counts(measurement) == [4, 0, 4, 0, 2]
    assert sorted(measurement.segments.groupby("piece")["label"].apply(sorted)) == [[1, 3], [2, 6]]


@pytest.mark.parametrize("radius", [1.2, 3])
@pytest.mark.parametrize("offset", [0, 0.6])
def test_a_border_along_one_vessel_does_not_split_it(radius, offset):
    mask, grid = Pipe(radius).draw()
    summary = measure_mask(mask * (1 + (places_of(grid)[1] > offset * radius)), grid.affine).summary
    whole = measure_mask(mask, grid.affine).summary
    assert (summary["pieces"], summary["branch_points"]) == (1, 0)
    assert summary["length_mm"] == pytest.approx(whole["length_mm"])


def test_a_border_in_a_stenosis_does_not_break_the_vessel():
    mask, grid = narrowed(4, 70, 5).draw()
    measurement = measure_mask(mask * (1 + (places_of(grid)[0] > 0)), grid.affine)
    assert shape_counts(measurement) == [2, 0, 2, 0, 1]
    assert measurement.summary["stenosis_percent"] == pytest.approx(70, abs=8)


@pytest.mark.filterwarnings("error")
@settings(max_examples=8)
@given(st.integers(0, 10**6), st.sampled_from([(10, 11, 12), (20, 20, 1)]))
def test_no_class_of_any_mask_breaks_and_axis_order_changes_nothing(seed, shape):
    mask = (blobs(seed, shape) * (1 + blobs(seed + 1, shape) + 2 * blobs(seed + 2, shape))).astype(np.uint8)
    vessel, _ = open_seams(Scan(mask, Grid(shape, np.eye(4))), np.argwhere(mask))
    opened = mask * vessel.holds(np.moveaxis(np.indices(shape), 0, -1))
    for number in range(1, 5):
        before, after = (ndimage.label(one == number, np.ones((3, 3, 3)))[1] for one in (mask, opened))
        assert after == before
    layout = Layout((2, 0, 1), (True, False, False))
    other = measure_mask(layout.apply(mask), layout.apply_to_affine(np.eye(4), shape))
    assert shape_counts(other) == shape_counts(measure_mask(mask, np.eye(4)))
