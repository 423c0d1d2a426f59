import numpy as np
import pytest
from scipy.spatial import KDTree
from vessel_shapes import AXES, Tube, blobs, draw, line, turned

from vesselseg.analysis.sparse.skeleton import centreline


@pytest.mark.parametrize("axes", ["isotropic", "anisotropic"])
@pytest.mark.parametrize("radius", [1.2, 2, 4, 7])
def test_the_line_follows_the_axis_at_the_right_radius(axes, radius):
    tubes = turned([Tube(line((0, 0, 0), (60, 0, 0)), radius)], seed=1)
    mask, grid = draw(tubes, AXES[axes])
    points, radii = centreline(mask, grid.spacing)
    off_axis, _ = KDTree(tubes[0].curve).query(grid.to_patient(points))
    assert np.median(off_axis) < 0.5 * max(grid.spacing) + radius / 8
    assert np.median(radii) == pytest.approx(radius, abs=0.5 * max(grid.spacing))


def test_memory_order_does_not_matter():
    mask = blobs(3)
    stored_otherwise = [np.asfortranarray(mask), mask[::-1].copy()[::-1], mask.astype(np.uint8) * 7]
    stored_otherwise.append(mask.transpose(1, 2, 0).copy().transpose(2, 0, 1))
    for other in stored_otherwise:
        np.testing.assert_equal(centreline(other, (1, 1, 2)), centreline(mask, (1, 1, 2)))


def test_the_edge_of_a_thin_scan_is_not_a_wall():
    mask = np.zeros((40, 15, 1), bool)
    mask[:, 3:12] = True
    assert np.median(centreline(mask, (1, 1, 1))[1]) == pytest.approx(4.5, abs=0.3)


def test_empty_and_full_masks():
    points, radii = centreline(np.zeros((4, 5, 6), bool), (1, 1, 1))
    assert points.shape == (0, 3) and radii.shape == (0,)
    assert centreline(np.ones((5, 5, 20), bool), (1, 1, 1))[1] == pytest.approx(2.5, abs=0.3)
