import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from vessel_shapes import (
    AXES,
    SHAPES,
    STRAIGHT,
    Tube,
    blobs,
    draw,
    fork,
    line,
    measured,
    ring,
    shape_counts,
    turned,
)

from vesselseg.analysis.measurements.columns import XYZ
from vesselseg.analysis.measurements.tables import measure_mask
from vesselseg.geometry.orientation import Layout


@pytest.mark.parametrize("axes", AXES)
@pytest.mark.parametrize("shape", SHAPES)
def test_analytic_shapes(shape, axes):
    tubes, expected_counts = SHAPES[shape]
    measurement = measured(turned(tubes, seed=50), AXES[axes])
    assert shape_counts(measurement) == expected_counts
    finest = np.linalg.norm(AXES[axes], axis=0).min()
    rows = measurement.segments.sort_values("radius_mean_mm", ascending=False).itertuples()
    for row, tube in zip(rows, tubes, strict=True):
        assert row.length_mm == pytest.approx(tube.length, rel=0.02)
        assert row.radius_mean_mm == pytest.approx(tube.radius, abs=0.25 * finest)
        assert row.volume_mm3 == pytest.approx(math.pi * tube.radius**2 * tube.length, rel=0.13)
        tortuosity = math.nan if shape == "ring" else tube.tortuosity
        assert row.tortuosity == pytest.approx(tortuosity, rel=0.02, nan_ok=True)


def test_nodes_lie_in_patient_coordinates():
    tubes = turned(fork(70), seed=3)
    nodes = measured(tubes, AXES["oblique"]).nodes
    assert nodes.loc[nodes["kind"] == "branch", XYZ].to_numpy()[0] == pytest.approx(
        tubes[0].curve[0], abs=0.7
    )
    ends = nodes.loc[nodes["kind"] == "end", XYZ].to_numpy()
    assert all(np.linalg.norm(ends - tube.curve[-1], axis=1).min() < 0.7 for tube in tubes)


def test_a_ring_with_branches_keeps_its_loop_and_a_crossing_is_one_point():
    spokes = [
        Tube(line(14 * np.array(way), 35 * np.array(way)), 1.6) for way in ((1, 0, 0), (0, 1, 0), (-1, 0, 0))
    ]
    assert shape_counts(measured(turned([Tube(ring(14), 2), *spokes], seed=1))) == [6, 3, 3, 1, 1]
    crossing = [Tube(line((-30, 0, 0), (30, 0, 0)), 2.5), Tube(line((-10, -30, 0), (10, 30, 0)), 2.5)]
    assert shape_counts(measured(turned(crossing, seed=1))) == [4, 1, 4, 0, 1]


def test_the_radius_follows_a_narrowing():
    x, y, z = np.indices((80, 15, 15))
    radius = 4.5 - 2.5 * np.exp(-(((x - 40) / 9) ** 2))
    points = measure_mask(np.hypot(y - 7.3, z - 6.6) <= radius, np.eye(4)).points
    expected = np.interp(points["x_mm"], x[:, 0, 0], radius[:, 0, 0])
    assert points["radius_mm"].to_numpy() == pytest.approx(expected, abs=0.25)
    assert points["distance_mm"].max() == pytest.approx(80, rel=0.01)


def test_a_thin_vessel_beside_a_thick_one_keeps_its_own_radius():
    tubes = turned([Tube(STRAIGHT, 8), Tube(line((0, 12, 0), (60, 12, 0)), 1.5)], seed=2)
    assert sorted(measured(tubes).segments["radius_mean_mm"]) == pytest.approx([1.5, 8], abs=0.1)


def test_cavities_and_pinholes_are_no_loops():
    mask, grid = draw([Tube(STRAIGHT, 4)])
    middle = grid.shape[1] // 2
    mask[20:23, middle : middle + 2, middle] = mask[45, :, middle] = 0
    measurement = measure_mask(mask, grid.affine)
    assert shape_counts(measurement) == [1, 0, 2, 0, 1]
    assert measurement.summary["volume_mm3"] == mask.sum()


def test_classes_share_one_graph():
    tubes = fork(80)
    tubes[0].label, tubes[1].label, tubes[2].label = 3, 40, 40
    measurement = measured(tubes)
    assert sorted(measurement.segments["label"]) == [3, 40, 40]
    assert measurement.classes["length_mm"].tolist() == pytest.approx([40, 80], abs=4)
    for column in ("length_mm", "volume_mm3"):
        assert measurement.classes[column].sum() == pytest.approx(measurement.summary[column])


def test_empty_masks_and_specks():
    mask = np.zeros((12, 12, 12), bool)
    assert shape_counts(measure_mask(mask, np.eye(4))) == [0] * 5
    mask[1, 1, 1] = mask[5:9, 5:9, 5:9] = True
    summary = measure_mask(mask, np.eye(4)).summary
    assert [summary[name] for name in ("segments", "pieces", "specks", "volume_mm3")] == [0, 2, 2, 65]


def test_noise_is_not_one_junction_with_arms_across_the_scan():
    mask = np.random.default_rng(0).random((30, 30, 30)) < 0.2
    measurement = measure_mask(mask, np.eye(4))
    assert measurement.summary["length_mm"] < 3**0.5 * mask.sum()
    assert measurement.summary["pieces"] == ndimage.label(mask, np.ones((3, 3, 3)))[1]


def test_one_slice_and_a_full_scan():
    mask = np.zeros((50, 15, 1), bool)
    mask[:, 4:10] = True
    summary = measure_mask(mask, np.eye(4)).summary
    assert summary["radius_mean_mm"] == pytest.approx(3, abs=0.25)
    assert 50 - 3 * 3 <= summary["length_mm"] <= 50  # the ends of a flat vessel are taken as rounded
    assert measure_mask(np.ones((30, 4, 4), bool), np.eye(4)).summary["length_mm"] == pytest.approx(
        30, rel=0.1
    )


@given(st.permutations(range(3)), st.tuples(*[st.booleans()] * 3), st.sampled_from([1, 2**-10]))
def test_axis_order_and_unit_change_nothing(order, flips, scale):
    mask, affine = blobs(5, (10, 12, 14)), np.diag([0.5, 0.75, 1.25, 1])
    layout = Layout(tuple(order), flips)
    other_affine = np.diag([scale] * 3 + [1]) @ layout.apply_to_affine(affine, mask.shape)
    plain, other = measure_mask(mask, affine), measure_mask(layout.apply(mask), other_affine)
    assert shape_counts(other) == shape_counts(plain)
    assert other.points[XYZ].to_numpy() == pytest.approx(plain.points[XYZ].to_numpy() * scale)


@pytest.mark.filterwarnings("error")
@given(
    st.integers(0, 10**6), st.sampled_from([(14, 15, 16), (25, 25, 1), (30, 3, 20)]), st.sampled_from([1, 5])
)
def test_any_mask_gives_a_sound_graph(seed, shape, slice_thickness):
    mask = blobs(seed, shape)
    measurement = measure_mask(mask, np.diag([1, 1, slice_thickness, 1]))
    segments, nodes = measurement.segments, measurement.nodes.set_index("node")
    assert measurement.summary["pieces"] == ndimage.label(mask, np.ones((3, 3, 3)))[1]
    assert measurement.summary["loops"] >= 0
    assert (segments["radius_min_mm"] > 0).all() and not (segments["tortuosity"] < 1 - 1e-9).any()
    for end in ("start", "end"):
        places = segments[[f"{end}_{axis}" for axis in XYZ]].to_numpy(float)
        assert places == pytest.approx(nodes.loc[segments[f"{end}_node"], XYZ].to_numpy(float))
