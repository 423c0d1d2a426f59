import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from io_builders import AFFINE, GRID, LAYOUTS, MASK, VOXELS, assert_is_scan, refusal, reoriented, save
from scipy.ndimage import gaussian_filter

from vesselseg.geometry.grid import Grid
from vesselseg.io.classes import Labels
from vesselseg.io.formats.slicer import write_segmentation
from vesselseg.io.json_files import validate
from vesselseg.io.labels import as_labels, count_classes, read_labels, read_mask
from vesselseg.io.scans import read_grid

VESSEL = Labels(names={"background": 0, "vessel": 1})
GAPPED = Labels(names={"vein": 300, "Ignore": 301, "artery": 2})


def shifted(voxels):
    affine = np.eye(4)
    affine[:3, 3] = voxels
    return AFFINE @ affine


def test_classes_are_ordered_by_number():
    assert list(GAPPED.foreground.items()) == [("artery", 2), ("vein", 300)]
    assert (GAPPED.ignore, VESSEL.ignore, GAPPED.names["background"]) == (301, None, 0)
    assert validate(Labels, {"names": {"vein": 300, "Ignore": 301, "artery": "2"}}, "plans.json") == GAPPED
    assert "names: Field required" in refusal(validate, Labels, {"name": {"vein": 1}}, "plans.json")
    assert "plans.json: 'a' is -1" in refusal(validate, Labels, {"names": {"a": -1}}, "plans.json")


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ({"a": 1, "b": 1}, "shares"),
        ({"background": 1}, "only 0"),
        ({"ignore": 1}, "no class"),
        ({"a": -1}, "from 0"),
    ],
)
def test_unusable_classes(names, cause):
    assert cause in refusal(validate, Labels, {"names": names}, "labels")


@pytest.mark.parametrize(
    "names",
    [
        "left carotid",
        "L-ICA",
        "ICA_R",
        "LMCA,RMCA",
        "lICA",
        "rightVA",
        "MCAl,MCAr",
        "ICA (Rt)",
        "LAD",
        "ACI gauche",
        "左颈动脉",
    ],
)
def test_sided_names(names):
    assert Labels(names={name: value for value, name in enumerate(names.split(","), 1)}).sided


def test_names_that_are_not_sided():
    names = ["vessel", "artery", "lumen", "BA", "Acom", "3rd-A2", "bright", "renal", "Liver", "portal vein"]
    assert not Labels(names={name: value for value, name in enumerate(names, 1)}).sided


@pytest.mark.parametrize("labels", [None, VESSEL])
@pytest.mark.parametrize("one", [np.uint8(255), np.float32(0.99999), np.int64(1), np.uint16(65535), 255.0])
def test_binary_masks_hold_class_one(tmp_path, labels, one):
    scan = read_labels(save(tmp_path / "a.nii.gz", MASK * one), labels=labels)
    assert_is_scan(scan, MASK)
    assert scan.voxels.dtype == np.uint8


@pytest.mark.parametrize("labels", [None, GAPPED])
def test_class_numbers_are_kept(tmp_path, labels):
    voxels = np.array([0, 2, 300, 301], np.float32)[VOXELS % 4]
    assert_is_scan(read_labels(save(tmp_path / "a.mha", voxels), labels=labels), voxels)
    assert count_classes(voxels.astype(np.uint16)) == {2: 53, 300: 52, 301: 52}
    np.testing.assert_array_equal(read_mask(tmp_path / "a.mha", GRID), voxels > 0)


def test_a_declared_255_stays():
    labels = Labels(names={"vessel": 1, "ignore": 255})
    assert as_labels(MASK * 255, AFFINE, labels=labels).voxels.max() == 255


@pytest.mark.parametrize(("labels", "value"), [(VESSEL, 2), (GAPPED, 1), (GAPPED, 255)])
def test_undeclared_value(tmp_path, labels, value):
    message = refusal(read_labels, save(tmp_path / "a.nii", MASK * value), labels=labels)
    assert "a.nii" in message
    assert f"{value} ({MASK.sum()} voxels)" in message


@pytest.mark.parametrize("labels", [None, VESSEL])
def test_grey_values(labels):
    ball = np.linalg.norm(np.indices((24, 24, 24)).T - (11.3, 12.1, 10.7), axis=-1) < 7
    blurred = gaussian_filter(ball.astype(float), 1)
    for voxels in (blurred, (blurred * 255).astype("u1"), np.random.default_rng(0).poisson(90, ball.shape)):
        assert "grey values" in refusal(as_labels, voxels, AFFINE, labels=labels)
    assert "swapped" in refusal(as_labels, VOXELS - 1024, AFFINE, labels=labels)


def test_many_thin_classes_are_not_grey():
    voxels = np.zeros((20, 20, 30), np.uint8)
    voxels[::2, ::2] = np.arange(1, 101).reshape(10, 10, 1)
    assert_is_scan(as_labels(voxels, AFFINE), voxels)


@given(
    layout=st.sampled_from(LAYOUTS),
    start=st.tuples(*[st.integers(0, 2)] * 3),
    size=st.tuples(*[st.integers(1, 3)] * 3),
    slip=st.tuples(*[st.floats(-0.09, 0.09)] * 3),
)
def test_a_box_in_any_layout_is_aligned_exactly(layout, start, size, slip):
    box = tuple(slice(low, low + length) for low, length in zip(start, size, strict=True))
    expected = np.zeros(VOXELS.shape)
    expected[box] = VOXELS[box] % 11
    cropped = reoriented(expected[box], shifted(np.add(start, slip)), layout)
    assert_is_scan(as_labels(*cropped, onto=GRID), expected)
    assert_is_scan(as_labels(*reoriented(expected, shifted(slip), layout), onto=GRID), expected)


def test_only_background_may_lie_outside_the_image():
    assert_is_scan(as_labels(np.pad(MASK, 2), shifted(-2), onto=GRID), MASK)
    assert "outside" in refusal(as_labels, np.pad(MASK, 2), shifted(-20), onto=GRID)


@pytest.mark.parametrize(
    ("affine", "gap"),
    [(shifted((0, 0, 0.2)), "0.4 mm"), (shifted((0, 0, 1)), "2 mm"), (AFFINE * (1, 1, 1.5, 1), "6 mm")],
)
def test_another_grid_is_refused_with_the_gap(tmp_path, affine, gap):
    assert f"up to {gap} off" in refusal(read_labels, save(tmp_path / "a.nii", MASK, affine), onto=GRID)


def test_real_label_maps_pass_and_real_scans_do_not(shared):
    for path in shared.glob("data/trees/*.nii.gz"):
        assert read_labels(path).voxels.max() == 40
    for name in ("formats/slicerio/CTChest4.nrrd", "data/small_scans/willis_mra.mha"):
        assert "swapped" in refusal(read_labels, shared / name)


def test_a_label_that_itk_saved_for_a_scan_with_no_position(tmp_path):
    image = nib.Nifti1Image(MASK, None)
    image.header.set_zooms((0.5, 0.75, 2))
    image.to_filename(tmp_path / "scan.nii")
    grid, by_itk = read_grid(tmp_path / "scan.nii"), sitk.ReadImage(str(tmp_path / "scan.nii"))
    for name, label in {"whole.nii": by_itk, "cropped.nrrd": by_itk[1:]}.items():
        sitk.WriteImage(label, str(tmp_path / name))
        np.testing.assert_array_equal(read_labels(tmp_path / name, onto=grid).voxels, MASK)
    np.testing.assert_array_equal(read_mask(tmp_path / "scan.nii", read_grid(tmp_path / "whole.nii")), MASK)


def test_slicers_empty_segmentation_fits_any_scan(tmp_path):
    path, vessel = tmp_path / "a.seg.nrrd", Labels({"vessel": 1})
    write_segmentation(path, np.ones((1, 1, 1), np.uint8), Grid((1, 1, 1), np.eye(4)), vessel)
    np.testing.assert_array_equal(read_labels(path, labels=vessel, onto=GRID).voxels, 0 * MASK)


def test_a_background_that_is_not_zero(tmp_path):
    path = save(tmp_path / "a.nii", 2 - MASK)
    assert "No voxel is 0, and 89% hold the value 2" in refusal(read_labels, path)
    np.testing.assert_array_equal(read_labels(path, labels=Labels({"vessel": 1})).voxels, MASK)
    assert "not declared: 1" in refusal(read_labels, path, labels=Labels({"vessel": 2}))
