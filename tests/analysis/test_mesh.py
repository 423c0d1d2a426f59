import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree
from skimage.measure import marching_cubes
from trimesh import Trimesh
from vessel_shapes import AXES, Tube, blobs, draw, ring, surface_errors, turned

from vesselseg.analysis.mesh import surface_mesh
from vesselseg.geometry.grid import Grid


@pytest.mark.parametrize("axes", AXES)
def test_a_ring_becomes_a_smooth_torus_in_place(axes):
    (tube,) = turned([Tube(ring(20), 4)], seed=0)
    mesh = Trimesh(*surface_mesh(*draw([tube], AXES[axes])))
    assert mesh.is_volume and mesh.euler_number == 0
    assert mesh.volume == pytest.approx(math.pi * 4**2 * tube.length, rel=0.02)
    assert mesh.area == pytest.approx(2 * math.pi * 4 * tube.length, rel=0.05)
    assert np.abs(KDTree(tube.curve).query(mesh.vertices)[0] - 4).mean() < 0.15


@given(st.integers(0, 10**6), st.sampled_from([(40, 36, 6), (25, 25, 1), (12, 12, 12)]))
def test_any_mask_gives_a_closed_surface(seed, shape):
    assert Trimesh(*surface_mesh(blobs(seed, shape), Grid(shape, np.eye(4)))).is_volume


@pytest.mark.parametrize("seed", range(3))
def test_the_surface_is_scikit_images_with_small_moves(seed):
    mask = blobs(seed)
    vertices, triangles = surface_mesh(mask, Grid(mask.shape, np.eye(4)))
    plain, plain_triangles, _, _ = marching_cubes(np.pad(mask, 1), 0.499)
    assert (len(vertices), len(triangles)) == (len(plain), len(plain_triangles))
    assert KDTree(plain - 1).query(vertices)[0].mean() < 0.4


def test_a_vessel_one_voxel_wide_does_not_collapse():
    mesh = Trimesh(*surface_mesh(np.ones((40, 1, 1), bool), Grid((40, 1, 1), np.eye(4))))
    assert mesh.volume > 10


@pytest.mark.parametrize("tilt", [15, 45])
def test_thick_slices_leave_no_terraces(tilt):
    roughness, area = surface_errors(tilt)
    assert roughness < 11 and area == pytest.approx(1, abs=0.03)
