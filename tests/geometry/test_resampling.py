import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from vesselseg.geometry.resampling import linear_weights, resample_labels, resample_slabs, slabs_of

shapes = st.tuples(*[st.integers(1, 45)] * 3)


@given(shapes, shapes, st.integers(1, 5000))
def test_slabs_of_any_thickness_give_torchs_trilinear_result(old, new, slab_voxels):
    volume = np.random.default_rng(0).normal(size=(2, *old)).astype(np.float32)
    weights = list(map(linear_weights, old, new, strict=True))
    found = np.concatenate(list(resample_slabs(slabs_of(volume, slab_voxels), weights)), axis=1)
    expected = torch.nn.functional.interpolate(torch.from_numpy(volume)[None], new, mode="trilinear")[0]
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_antialiasing_keeps_a_thin_line_that_sampling_would_miss():
    line = np.zeros(40)
    line[20] = 1
    assert (linear_weights(40, 10) @ line).sum() == 0
    assert np.isclose(4 * (linear_weights(40, 10, antialias=True) @ line).sum(), 1)


def test_labels_keep_their_volume_and_gain_no_class_or_seam():
    z, y, x = np.indices((30, 30, 30)) - 14.5
    labels = ((y**2 + x**2 < 25) * np.where(z < 0, 3, 7)).astype(np.uint8)
    resampled = resample_labels(labels, (45, 51, 39))
    assert set(np.unique(resampled)) == {0, 3, 7}
    assert resampled[:, 25, 19].all()
    assert abs((resampled > 0).mean() / (labels > 0).mean() - 1) < 0.04
