from dataclasses import replace

import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nnunet_folders import INTENSITIES, bordered_scan, reference_crop, reference_resize

from vesselseg.errors import InputError
from vesselseg.io.scans import as_scan
from vesselseg.nnunet.preprocessing import (
    Intensities,
    NnUNetPreprocessing,
    Normalization,
    Resampling,
    prepare_as_nnunet,
    spline_weights,
)

Z_SCORE = Normalization("ZScoreNormalization", True, Intensities(**INTENSITIES))
SETTINGS = NnUNetPreprocessing(
    reorient=False,
    transpose=(0, 1, 2),
    spacing=(1, 1, 1),
    normalization=[Z_SCORE],
    forth=Resampling(order=3, force_separate_z=None),
    back=Resampling(order=1, force_separate_z=None),
)


def prepared(voxels, steps=(1, 1, 1), **changes):
    """`voxels` and `steps` are in the order in which nnU-Net reads them."""
    scan = as_scan(voxels.T, np.diag([*steps[::-1], 1]))
    return prepare_as_nnunet([scan], "case", replace(SETTINGS, **changes))


@given(st.integers(2, 40), st.integers(1, 40), st.sampled_from([1, 3]))
def test_spline_weights_resize_as_scikit_image_does(old, new, order):
    values = np.random.default_rng(old).normal(size=old)
    found = (spline_weights(old, new, order) @ values).clip(values.min(), values.max())
    np.testing.assert_allclose(found, reference_resize(values, [new], order), atol=1e-5)


@pytest.mark.parametrize(
    ("spacing", "target", "separate_axis"),
    [
        ((1, 1, 1), (1, 1, 1), None),
        ((1.3, 0.7, 1), (1, 1, 1), None),
        ((4, 0.7, 0.8), (2, 1, 1), 0),
        ((1, 2, 1), (0.8, 4, 1.2), 1),
        ((4, 4, 1), (3, 3, 1.2), None),
    ],
)
def test_there_and_back(spacing, target, separate_axis):
    voxels = bordered_scan((9, 12, 11))
    box, scores = reference_crop(voxels)
    shape = [round(old / new * size) for old, new, size in zip(spacing, target, scores.shape, strict=True)]
    found = prepared(voxels, spacing, spacing=target)
    assert found.box == box
    np.testing.assert_allclose(found.volume[0], reference_resize(scores, shape, 3, separate_axis), atol=1e-4)
    back = np.concatenate(list(found.restore([found.volume[:, :2], found.volume[:, 2:]])), axis=1)
    expected = reference_resize(found.volume[0], scores.shape, 1, separate_axis)
    np.testing.assert_allclose(back[0], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("scheme", "expected"),
    [
        ("ZScoreNormalization", lambda values: (values - values.mean()) / values.std()),
        ("CTNormalization", lambda values: (values.clip(10, 90) - 60) / 20),
        ("RescaleTo01Normalization", lambda values: (values - 1) / 119),
        ("RGBTo01Normalization", lambda values: values / 255),
        ("NoNormalization", lambda values: values),
    ],
)
def test_schemes_leave_the_scan_as_it_is(scheme, expected):
    voxels = np.arange(1, 121, dtype=np.float32).reshape(4, 5, 6)
    found = prepared(voxels, normalization=[replace(Z_SCORE, scheme=scheme, masked=False)])
    np.testing.assert_allclose(found.volume[0], expected(np.arange(1, 121).reshape(4, 5, 6)), atol=1e-6)
    assert voxels.max() == 120


@given(
    st.permutations(range(3)),
    st.permutations(range(3)),
    st.tuples(*[st.sampled_from([-1, 1])] * 3),
    st.booleans(),
)
def test_axes_are_as_stored_or_ras_and_then_transposed(order, transpose, signs, reorient):
    image = nibabel.Nifti1Image(
        np.arange(1, 25, dtype=np.float32).reshape(2, 3, 4), np.diag([*signs, 1.0])[:, [*order, 3]]
    )
    plain = [replace(Z_SCORE, scheme="NoNormalization")]
    settings = replace(SETTINGS, reorient=reorient, transpose=transpose, normalization=plain)
    read = (nibabel.as_closest_canonical(image) if reorient else image).get_fdata().T
    found = prepare_as_nnunet([as_scan(image)], "case", settings)
    np.testing.assert_array_equal(found.volume[0], read.transpose(transpose))


def test_the_box_holds_every_channel():
    first, second = np.zeros((2, 6, 6, 6), np.float32)
    first[1, 1, 1] = second[3, 4, 2] = 1
    scans = [as_scan(voxels.T, np.eye(4)) for voxels in (first, second)]
    found = prepare_as_nnunet(scans, "case", replace(SETTINGS, normalization=[Z_SCORE] * 2))
    assert found.volume.shape == (2, 3, 4, 2)


def test_an_empty_scan_stays_zero():
    assert not prepared(np.zeros((4, 4, 4), np.float32)).volume.any()


def test_a_spacing_in_another_unit_is_refused():
    with pytest.raises(InputError, match="too far"):
        prepared(bordered_scan((8, 8, 8)), (1000, 1000, 1000))
