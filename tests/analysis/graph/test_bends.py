import numpy as np
import pytest
from vessel_shapes import AXES, STRAIGHT, Tube, fork, helix, measured, ring, turned


@pytest.mark.parametrize("axes", ["anisotropic", "oblique"])
@pytest.mark.parametrize(
    ("curve", "curvature"),
    [(STRAIGHT, 0), (ring(14), 1 / 14), (helix(10, 30, 1.5), 10 / (10**2 + (30 / 2 / np.pi) ** 2))],
    ids=["straight", "ring", "helix"],
)
def test_curvature(curve, curvature, axes):
    (segment,) = measured(turned([Tube(curve, 2)], seed=3), AXES[axes]).segments.itertuples()
    assert segment.curvature_mean_per_mm == pytest.approx(curvature, abs=0.006)
    assert segment.curvature_max_per_mm == pytest.approx(curvature, abs=0.025)


@pytest.mark.parametrize("axes", ["anisotropic", "sheared"])
@pytest.mark.parametrize("angle", [45, 120])
def test_branching_angles(angle, axes):
    measurement = measured(turned(fork(angle), seed=3), AXES[axes])
    assert measurement.segments["branch_angle_deg"].dropna().tolist() == pytest.approx([angle / 2] * 2, abs=3)
    assert measurement.nodes["bifurcation_angle_deg"].dropna().tolist() == pytest.approx([angle], abs=3)
