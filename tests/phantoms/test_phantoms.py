import doctest
import json

import cc3d
import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import distance_transform_edt
from tubes import dice, load

from vesselseg.errors import InputError
from vesselseg.phantoms import generator
from vesselseg.phantoms.canvas import Canvas
from vesselseg.phantoms.dataset import write_phantom_dataset
from vesselseg.phantoms.generator import make_phantom

KINDS = ("mra", "ct", "microscopy")


@given(
    kind=st.sampled_from(KINDS),
    shape=st.tuples(*[st.integers(8, 48)] * 3),
    spacing=st.tuples(*[st.floats(0.4, 2)] * 3),
    seed=st.integers(0, 2**32),
    variety=st.floats(0, 1),
    sided=st.booleans(),
)
def test_any_shape_and_spacing_gives_a_repeatable_case(kind, shape, spacing, seed, variety, sided):
    options = {"shape": shape, "spacing": spacing, "seed": seed, "variety": variety, "sided": sided}
    phantom, again = make_phantom(kind, **options), make_phantom(kind, **options)
    assert phantom.image.shape == phantom.labels.shape == phantom.grid.shape == shape
    assert (phantom.image.dtype, phantom.labels.dtype) == (np.int16, np.uint8)
    assert phantom.grid.spacing == pytest.approx(spacing)
    assert set(np.unique(phantom.labels)) == ({0, 1, 2} if sided else {0, 1})
    assert np.array_equal(phantom.image, again.image)


@pytest.mark.parametrize("kind", ["mra", "ct"])
@pytest.mark.parametrize("shape", [(24, 24, 24), (64, 64, 64), (96, 80, 24)])
def test_the_target_is_one_sparse_bright_tree(kind, shape):
    for seed in range(4):
        phantom = make_phantom(kind, shape=shape, seed=seed, variety=1)
        assert 0.003 < phantom.labels.mean() < 0.03
        assert cc3d.connected_components(phantom.labels).max() == 1
        assert np.median(phantom.image[phantom.labels > 0]) > np.quantile(phantom.image, 0.6)


def test_balls_fill_the_volume_of_a_cylinder_on_an_anisotropic_grid():
    canvas = Canvas((20, 30, 40), np.array([40.0, 30, 40]))
    centres = np.linspace([20.3, 15.2, -5], [20.3, 15.2, 45], 200)
    filled = canvas.balls(centres, np.full(200, 4.0))
    assert filled.sum() * canvas.voxel.prod() == pytest.approx(np.pi * 4**2 * 40, rel=0.03)
    assert ((filled > 0) & (filled < 1)).any()


def test_only_the_surroundings_tell_the_target_in_ct():
    phantom = make_phantom("ct", shape=(96, 96, 64))
    image, target = phantom.image, phantom.labels > 0
    assert image.min() == -1024 and image.max() > 700
    assert max(dice((low < image) & (image < 450), target) for low in range(100, 400, 25)) < 0.6
    distance = distance_transform_edt(~target)
    assert np.median(image[(distance > 1.5) & (distance < 2.5)]) < 10  # fat, as around every vessel
    assert np.median(image[(distance > 5) & (distance < 7)]) > 70  # the organ


def test_sides_are_the_patients():
    phantom = make_phantom(shape=(48, 48, 32), sided=True)
    left, right = (phantom.grid.to_patient(np.argwhere(phantom.labels == side))[:, 0] for side in (1, 2))
    assert left.max() < 0 < right.min()


def test_microscopy_fades_with_depth():
    phantom = make_phantom("microscopy", shape=(64, 64, 24))
    top, bottom = (phantom.image[..., part][phantom.labels[..., part] > 0] for part in np.s_[-8:, :8])
    assert top.mean() > 1.3 * bottom.mean()


def test_variety_spreads_the_cases():
    def spread(variety):
        phantoms = [make_phantom("ct", shape=(40, 40, 40), seed=seed, variety=variety) for seed in range(8)]
        return np.std([phantom.image[phantom.labels > 0].mean() for phantom in phantoms])

    assert spread(1) > 3 * spread(0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "mri"}, "Did you mean mra"),
        ({"shape": (32, 32)}, "three sizes"),
        ({"spacing": (1, 0, 1)}, "above 0"),
        ({"variety": 2}, "between 0 and 1"),
    ],
)
def test_wrong_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        make_phantom(**{"shape": (24, 24, 24)} | options)


def test_the_docstring_example_runs():
    assert doctest.testmod(generator) == (0, 1)


def test_a_dataset_has_nnunets_layout(tmp_path):
    options = {"kind": "ct", "shape": (24, 24, 24), "spacing_jitter": 0.1}
    folder = write_phantom_dataset(tmp_path / "a", labelled=2, unlabelled=1, test=1, **options)
    assert sorted(path.relative_to(folder).as_posix() for path in folder.glob("*/*")) == [
        "imagesTr/ct_000_0000.nii.gz",
        "imagesTr/ct_001_0000.nii.gz",
        "imagesTs/ct_ts_000_0000.nii.gz",
        "imagesUn/ct_un_000_0000.nii.gz",
        "labelsTr/ct_000.nii.gz",
        "labelsTr/ct_001.nii.gz",
        "labelsTs/ct_ts_000.nii.gz",
    ]
    assert json.loads((folder / "dataset.json").read_text())["channel_names"] == {"0": "CT"}
    spacings = {nib.load(path).header.get_zooms() for path in folder.glob("images*/*")}
    assert len(spacings) == 4 and np.allclose(list(spacings), (0.7, 0.7, 0.8), rtol=0.1)

    fewer = write_phantom_dataset(tmp_path / "b", labelled=1, test=1, **options)
    assert np.array_equal(*(load(root / "imagesTs/ct_ts_000_0000.nii.gz") for root in (folder, fewer)))


def test_a_real_dataset_is_not_overwritten(tmp_path):
    (tmp_path / "dataset.json").write_text("{}")
    with pytest.raises(InputError, match="not made of phantoms"):
        write_phantom_dataset(tmp_path, kind="mra", labelled=1, shape=(24, 24, 24))
