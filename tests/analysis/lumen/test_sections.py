import numpy as np
import pytest
from vessel_shapes import CLINICAL_AXES, Pipe, fork, measured, turned

from vesselseg import measure_mask


@pytest.mark.parametrize("axes", CLINICAL_AXES)
def test_an_elliptic_section_has_its_area_and_both_diameters(axes):
    points = measured(Pipe(3, flatness=2), CLINICAL_AXES[axes]).points
    assert points["measured"].mean() > 0.8
    for column, true in {
        "area_mm2": 9 * np.pi,
        "diameter_mm": 6,
        "diameter_min_mm": 6 / 2**0.5,
        "diameter_max_mm": 6 * 2**0.5,
    }.items():
        assert points[column].to_numpy() == pytest.approx(true, rel=0.07)
        assert points[column].mean() == pytest.approx(true, rel=0.03)


def test_a_vessel_two_voxels_wide_is_not_shrunk():
    assert measured(Pipe(1.1), seed=3).segments["diameter_mean_mm"][0] == pytest.approx(2.2, rel=0.03)


def test_a_junction_widens_none_of_its_segments():
    segments = measured(turned(fork(40), seed=1)).segments
    assert sorted(segments["diameter_max_mm"]) == pytest.approx([4.8, 4.8, 6], abs=0.4)
    assert not segments[["stenosis_percent", "widening_percent"]].to_numpy().any()


def test_the_edge_of_the_scan_narrows_no_vessel():
    x, y, z = np.indices((70, 24, 14))
    leaving = np.hypot((y - 0.3 * x - 8) / np.hypot(1, 0.3), z - 6.6) <= 4
    segment = measure_mask(leaving, np.eye(4)).segments.iloc[0]
    assert segment["diameter_min_mm"] > 7 and segment["stenosis_percent"] == 0
