import pytest
from vessel_shapes import AXES, Pipe, Tube, draw, fork, helix, line, measured, ring, shape_counts, turned

from vesselseg import measure_mask


@pytest.mark.parametrize("axes", ["isotropic", "anisotropic"])
@pytest.mark.parametrize("bore", [2, 7])
def test_a_hollow_vessel_measures_as_a_solid_one(bore, axes):
    measurement = measured(Pipe(10, 80, bore=bore), AXES[axes], seed=4)
    assert shape_counts(measurement) == [1, 0, 2, 0, 1]
    assert measurement.summary["length_mm"] == pytest.approx(80, rel=0.04)
    assert measurement.summary["radius_mean_mm"] == pytest.approx(10, abs=0.2)


@pytest.mark.parametrize(
    ("tubes", "counts"),
    [
        (
            [Tube(helix(18, 30, 0.7), 6, flat=True), Tube(helix(18, 30, 0.7), 4, 0, flat=True)],
            [1, 0, 2, 0, 1],
        ),
        (fork(80, (6, 5, 5)) + [Tube(arm.curve * 1.2, 3, 0) for arm in fork(80)], [3, 1, 3, 0, 1]),
        (
            [
                Tube(line((-30, 0, 0), (30, 0, 0)), 9),
                Tube(line((-2, 0, 0), (2, 0, 0)), 5, 0),
                Tube(line((0, 0, 0), (0, 12, 0)), 2, 0),
            ],
            [1, 0, 2, 0, 1],
        ),
    ],
    ids=["bent", "forked", "vented"],
)
def test_hollows_of_other_shapes(tubes, counts):
    assert shape_counts(measured(turned(tubes, seed=2))) == counts


@pytest.mark.parametrize("seed", range(3))
def test_a_tight_ring_is_no_hollow_vessel(seed):
    mask, grid = draw(turned([Tube(ring(7), 4)], seed))
    assert measure_mask(mask, grid.affine).summary["loops"] == 1
