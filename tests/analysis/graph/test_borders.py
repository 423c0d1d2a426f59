import numpy as np
import pytest
from vessel_shapes import AXES, STRAIGHT, Pipe, Tube, line, measured, turned

from vesselseg import measure_mask


@pytest.mark.parametrize("axes", AXES)
def test_segments_end_at_class_borders_however_ragged(axes):
    mask, grid = Pipe(3, 70).draw(AXES[axes])
    x = grid.to_patient(np.moveaxis(np.indices(grid.shape), 0, -1))[..., 0]
    x += np.random.default_rng(0).uniform(-1, 1, x.shape)
    measurement = measure_mask(mask * np.select([x < -20, x < 5], [7, 2], 300), grid.affine)
    assert measurement.segments["label"].tolist() == [300, 2, 7]
    assert measurement.segments["length_mm"].tolist() == pytest.approx([30, 25, 15], abs=1.5)
    assert measurement.segments["branch_order"].tolist() == [0, 0, 0]
    assert sorted(measurement.nodes["kind"]) == ["border", "border", "end", "end"]
    assert measurement.segments["volume_mm3"].tolist() == pytest.approx(
        np.array([30, 25, 15]) * 9 * np.pi, rel=0.1
    )


def test_a_branch_has_its_own_class_from_the_parents_axis_on():
    tubes = [Tube(line((30, 0, 0), (30, 30, 0)), 1.5, label=2), Tube(STRAIGHT, 6)]
    classes = measured(turned(tubes, seed=0)).classes
    assert classes["segments"].tolist() == [2, 1]
    assert classes["length_mm"].tolist() == pytest.approx([60, 30], abs=1.5)


def test_a_short_link_between_two_vessels_keeps_its_class():
    link = Tube(line((30, 0, 0), (30, 9, 0)), 1.5, label=3)
    tubes = [link, Tube(STRAIGHT, 3), Tube(STRAIGHT + np.array([0, 9, 0]), 3, label=2)]
    assert measured(turned(tubes, seed=0)).classes["segments"].tolist() == [2, 2, 1]
