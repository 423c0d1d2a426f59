import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage.measure import euler_number
from skimage.morphology import skeletonize
from vessel_shapes import blobs

from vesselseg.analysis.sparse.thinning import thin, thin_like_lee

seeds = st.integers(0, 10**6)
shapes = st.sampled_from([(14, 15, 16), (1, 25, 25), (25, 25, 1), (30, 2, 20)])


def topology(mask):
    padded = np.pad(mask, 1)
    return ndimage.label(padded, np.ones((3, 3, 3)))[1], ndimage.label(~padded)[1], euler_number(padded, 3)


@given(seeds, shapes)
def test_lee_thinning_equals_scikit_image(seed, shape):
    mask = blobs(seed, shape)
    assert np.array_equal(thin_like_lee(np.argwhere(mask), shape), np.argwhere(skeletonize(mask)))


@given(seeds, shapes, st.sampled_from([(1, 1, 1), (1, 1, 5), (0.7, 0.4, 0.5)]))
def test_thinning_keeps_pieces_loops_and_cavities(seed, shape, spacing):
    mask = blobs(seed, shape)
    line = np.zeros_like(mask)
    line[tuple(thin(np.argwhere(mask), spacing).T)] = True
    assert not (line & ~mask).any()
    assert topology(line) == topology(mask)


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("widths", [(1, 1), (1, 2), (2, 2), (3, 3), (4, 4), (2, 6)])
def test_a_bar_of_any_width_becomes_its_axis(axis, widths):
    bar = np.moveaxis(np.ones((40, *widths), bool), 0, axis)
    line = thin(np.argwhere(bar), (1, 1, 1))
    assert len(set(line[:, axis])) == len(line) >= 40 - max(widths) - 2
    assert np.abs(np.delete(line, axis, axis=1) - (np.array(widths) - 1) / 2).max() <= 0.5


@pytest.mark.parametrize("axis", range(3))
def test_no_straight_vessel_is_eaten_from_its_ends(axis):
    for section in np.ndindex(2, 2, 2, 2, 2, 2):
        bar = np.moveaxis(np.tile(np.reshape(section, (2, 3)), (30, 1, 1)), 0, axis)
        assert not bar.any() or len(set(thin(np.argwhere(bar), (1, 1, 1))[:, axis])) >= 24
