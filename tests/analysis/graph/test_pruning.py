import pytest
from vessel_shapes import (
    AXES,
    CLINICAL_AXES,
    STRAIGHT,
    Pipe,
    Tube,
    aorta,
    horn,
    line,
    measured,
    shape_counts,
    turned,
)

from vesselseg.errors import InputError


@pytest.mark.parametrize("axes", ["isotropic", "anisotropic"])
def test_a_short_branch_of_an_aorta_stays(axes):
    measurement = measured(turned(aorta(2, 12), seed=1), AXES[axes])
    assert shape_counts(measurement) == [3, 1, 3, 0, 1]
    assert sorted(measurement.segments["diameter_mean_mm"]) == pytest.approx([4, 25, 25], abs=0.4)
    assert measurement.summary["length_mm"] == pytest.approx(60 + 24.5, rel=0.04)


def test_a_bump_is_no_branch_unless_the_spur_ratio_is_lowered():
    def branch_points(**options):
        tubes = [Tube(STRAIGHT, 7), Tube(line((30, 0, 0), (30, 9.5, 0)), 2)]
        return measured(tubes, **options).summary["branch_points"]

    assert (branch_points(), branch_points(spur_ratio=0.3)) == (0, 1)
    with pytest.raises(InputError, match="spur ratio"):
        branch_points(spur_ratio=-1)


@pytest.mark.parametrize("axes", CLINICAL_AXES)
@pytest.mark.parametrize("pipe", [horn(8), horn(12), Pipe(3, 30, flatness=2.5)], ids=["horn", "bell", "flat"])
def test_a_flared_or_flat_end_is_one_end_on_its_cut(pipe, axes):
    measurement = measured(pipe, CLINICAL_AXES[axes], seed=11)
    assert shape_counts(measurement) == [1, 0, 2, 0, 1]
    assert measurement.summary["length_mm"] == pytest.approx(30, abs=1.5)
