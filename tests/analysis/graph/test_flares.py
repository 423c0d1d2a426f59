import numpy as np
import pytest
from vessel_shapes import Pipe, horn, measured, shape_counts

AXES = 0.8 * np.eye(3)


@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.parametrize("pipe", [horn(20), horn(15, 8)], ids=["wide", "abrupt"])
def test_a_vessel_that_flares_tenfold_ends_on_its_axis(pipe, seed):
    found = measured(pipe, AXES, seed)
    assert shape_counts(found)[:4] == [1, 0, 2, 0]
    assert found.summary["length_mm"] == pytest.approx(30, abs=1.5)
    assert np.hypot(found.nodes["y_mm"], found.nodes["z_mm"]).max() < 3


def test_a_vessel_that_leaves_a_flare_stays():
    class Drained(Pipe):
        def holds(self, places):
            outlet = Pipe(1.5, 30).holds(places[..., [1, 0, 2]] - (15, 13, 0))
            return horn(8, 8).holds(places) | outlet

    found = measured(Drained(30, 34), AXES)
    assert found.summary["pieces"] == 1
    assert found.nodes["y_mm"].max() == pytest.approx(30, abs=1)
