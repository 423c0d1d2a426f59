import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from vesselseg.preprocessing.targets import IGNORED
from vesselseg.trainers.data.focus import NearLabels

SHAPE, CELL = (21, 62, 45), (2, 4, 4)


def focused(codes, share):
    codes = torch.from_numpy(codes.copy())[None]
    torch.manual_seed(0)
    NearLabels(CELL, share).change(np.random.default_rng(0), torch.zeros(codes.shape), codes)
    return codes[0].numpy()


@given(st.tuples(*(st.integers(0, size - 1) for size in SHAPE)))
def test_only_the_background_within_three_coarse_voxels_of_a_label_counts(point):
    codes = np.zeros(SHAPE, np.uint8)
    codes[point] = 2
    cells_apart = np.abs(np.indices(SHAPE).T // CELL - np.floor_divide(point, CELL)).max(axis=-1).T
    assert (focused(codes, 0) == np.where(cells_apart <= 3, codes, IGNORED)).all()


def test_a_share_of_the_far_background_counts_and_what_was_ignored_stays_so():
    codes = np.zeros(SHAPE, np.uint8)
    codes[:5] = IGNORED
    result = focused(codes, 0.1)
    assert (result[:5] == IGNORED).all()
    assert (result[5:] == 0).mean() == pytest.approx(0.1, abs=0.01)
