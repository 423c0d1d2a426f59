import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from vesselseg.pretrained.recipe import PLAN
from vesselseg.trainers.data.warping import draw_warps, sampling_grid
from vesselseg.trainers.settings import Settings

SPACING = np.array([0.8, 0.5, 0.5])
SPACED = PLAN.model_copy(
    update={"preprocessing": PLAN.preprocessing.model_copy(update={"spacing_mm": tuple(SPACING)})}
)


@given(st.floats(0.5, 20), st.sampled_from([(8, 16, 16), (32, 32, 32)]))
def test_patches_bend_as_far_as_asked_and_never_fold(elastic_mm, patch):
    settings = Settings(patch_size=patch, batch_size=1, elastic_mm=elastic_mm, rotation=0)
    warps = draw_warps(np.random.default_rng(0), 40, SPACED, settings)
    largest_mm = np.abs(warps.bends).max(axis=(0, 2, 3, 4)) * SPACING
    assert (largest_mm <= elastic_mm).all() and largest_mm.max() > 0.7 * elastic_mm
    assert not (warps.matrices * (1 - np.eye(3))).any()

    few = type(warps)(warps.matrices[:3], warps.bends[:3])
    grid = sampling_grid(few, patch, few.source_size(patch), torch.device("cpu")).flip(-1).numpy()
    assert np.abs(grid).max() < 1
    assert (np.linalg.det(np.stack(np.gradient(grid, axis=(1, 2, 3)), -1)) > 0).all()
