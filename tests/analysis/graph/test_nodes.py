import numpy as np
import pytest
from vessel_shapes import AXES, end_errors


@pytest.mark.parametrize("flat", [True, False], ids=["cut", "rounded"])
@pytest.mark.parametrize("radius", [2, 2.5])
def test_a_thin_vessel_ends_on_its_cut_or_at_the_centre_of_its_cap(radius, flat):
    errors = np.array([end_errors(radius, flat, AXES["isotropic"], seed) for seed in range(50, 56)])
    assert np.abs(errors).mean() < 0.4
    assert np.count_nonzero(np.abs(errors) > radius / 3) <= 2  # of 12. The other shape is 2/3 of a radius off
