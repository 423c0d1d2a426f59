import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from vessel_shapes import blobs

from vesselseg.analysis.sparse.pieces import cavities, count_pieces
from vesselseg.analysis.sparse.voxels import VoxelSet


@given(st.integers(0, 10**6), st.sampled_from([(14, 15, 16), (1, 25, 25), (25, 25, 1), (30, 3, 20)]))
def test_pieces_and_cavities_equal_scipys(seed, shape):
    mask = blobs(seed, shape)
    voxels = VoxelSet(np.argwhere(mask))
    assert count_pieces(voxels) == ndimage.label(mask, np.ones((3, 3, 3)))[1]
    assert np.array_equal(
        voxels.points_of(cavities(voxels)), np.argwhere(ndimage.binary_fill_holes(mask) ^ mask)
    )


def test_an_empty_mask_has_neither():
    voxels = VoxelSet(np.zeros((0, 3), int))
    assert (count_pieces(voxels), len(cavities(voxels))) == (0, 0)
