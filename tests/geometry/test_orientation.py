from itertools import permutations, product

import nibabel as nib
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from vesselseg.geometry.grid import Grid
from vesselseg.geometry.orientation import Layout, nearest_layout

LAYOUTS = [
    Layout(order, flips) for order in permutations(range(3)) for flips in product([False, True], repeat=3)
]
VOLUME = np.arange(24).reshape(2, 3, 4)


def test_a_voxel_keeps_its_place_in_the_patient():
    affine = np.diag([0.5, 2, 3, 1])
    for layout in LAYOUTS:
        turned = layout.apply(VOLUME)
        grid = Grid(turned.shape, layout.apply_to_affine(affine, VOLUME.shape))
        assert grid.to_patient(np.argwhere(turned == VOLUME[1, 0, 3])).tolist() == [[0.5, 0, 9]]
        assert np.array_equal(layout.undo(turned), VOLUME)


def test_the_working_layout_points_superior_anterior_and_right():
    for layout in LAYOUTS:
        affine = layout.apply_to_affine(np.eye(4), VOLUME.shape)
        assert nib.aff2axcodes(nearest_layout(affine).apply_to_affine(affine, (2, 2, 2))) == ("S", "A", "R")


@pytest.mark.parametrize("degrees", [(45, 0, 0), (0, 45, 0), (0, 0, -45), (20, -35, 40)])
def test_an_oblique_scan_comes_out_the_same_however_it_is_stored(degrees):
    affine = nib.affines.from_matvec(Rotation.from_euler("xyz", degrees, degrees=True).as_matrix())
    expected = nearest_layout(affine).apply(VOLUME)
    for layout in LAYOUTS:
        found = nearest_layout(layout.apply_to_affine(affine, VOLUME.shape)).apply(layout.apply(VOLUME))
        assert np.array_equal(found, expected)
