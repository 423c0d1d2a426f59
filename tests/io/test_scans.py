import os
import subprocess
import sys

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from io_builders import (
    AFFINE,
    LAYOUTS,
    VOXELS,
    assert_is_scan,
    itk_image,
    oblique,
    refusal,
    reoriented,
    save,
)

from vesselseg.geometry.orientation import nearest_layout
from vesselseg.io.formats.nifti import write_nifti
from vesselseg.io.scans import as_scan, read_channels, read_grid, read_scan


@pytest.mark.parametrize("ending", [".nii.gz", ".nrrd", ".mha"])
def test_all_48_layouts_are_one_volume_and_masks_return_to_each(tmp_path, ending):
    for layout in LAYOUTS:
        voxels, affine = reoriented(VOXELS, AFFINE, layout)
        scan = read_scan(save(tmp_path / f"a{ending}", voxels, affine))
        standard = nearest_layout(scan.grid.affine)
        np.testing.assert_array_equal(standard.apply(scan.voxels), VOXELS.T)
        write_nifti(tmp_path / "mask.nii", standard.undo(VOXELS.T % 5), scan.grid)
        written = nib.load(tmp_path / "mask.nii")
        np.testing.assert_allclose(written.affine, affine, atol=1e-4)
        np.testing.assert_array_equal(nib.as_closest_canonical(written).dataobj, VOXELS % 5)


@given(
    shape=st.tuples(*[st.integers(1, 5)] * 3),
    spacing=st.tuples(*[st.floats(0.001, 9)] * 3),
    degrees=st.tuples(*[st.sampled_from([0, 7, 30, 45, -45, 90, 170])] * 3),
    layout=st.sampled_from(LAYOUTS),
)
def test_channels_in_any_layout_meet_on_the_first_grid(tmp_path_factory, shape, spacing, degrees, layout):
    folder, affine = tmp_path_factory.mktemp("channels"), oblique(spacing, degrees)
    voxels = VOXELS[: shape[0], : shape[1], : shape[2]]
    paths = [
        save(folder / "a.mha", voxels, affine),
        save(folder / "b.nrrd", *reoriented(voxels, affine, layout)),
    ]
    for scan in read_channels(paths):
        assert_is_scan(scan, voxels, affine)
    one, other = (nearest_layout(scan.grid.affine).apply(scan.voxels) for scan in map(read_scan, paths))
    np.testing.assert_array_equal(one, other)


def test_a_channel_may_not_be_cropped(tmp_path):
    paths = [save(tmp_path / "a.nii"), save(tmp_path / "b.nii", VOXELS[:3])]
    assert "b.nii: Its grid (3×6×7" in refusal(read_channels, paths)


@pytest.mark.parametrize("ending", [".nii.gz", ".nrrd", ".mha", ".tif", ".dcm"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "empty"), (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"), (b"<html>" * 99, "")],
)
def test_files_that_are_no_scans(tmp_path, ending, content, cause):
    (path := tmp_path / f"a{ending}").write_bytes(content)
    for read in (read_scan, read_grid):
        assert refusal(read, path).startswith(str(path))
        assert cause in refusal(read, path).removeprefix(str(path))


def test_missing_and_unknown_files(tmp_path):
    assert "a.nii: No such file" in refusal(read_scan, tmp_path / "a.nii")
    (tmp_path / "a.png").write_bytes(b"picture")
    assert "Convert it to NIfTI" in refusal(read_scan, tmp_path / "a.png")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow no such names")
@pytest.mark.parametrize("ending", [".nii.gz", ".nrrd", ".mha", ".nhdr", ".mhd"])
def test_names_that_are_not_utf8(tmp_path, ending):
    save(tmp_path / "plain" / f"a{ending}")
    folder = (tmp_path / "plain").rename(tmp_path / os.fsdecode(b"caf\xe9"))
    path = (folder / f"a{ending}").rename(folder / os.fsdecode(b"\xff" + ending.upper().encode()))
    assert_is_scan(read_scan(path))
    path.write_bytes(b"")
    refusal(read_scan, path).encode()


def test_images_and_arrays_in_memory(tmp_path):
    path = save(tmp_path / "a.nii.gz")
    for source in (
        path,
        str(path),
        nib.load(path),
        nib.Nifti2Image(VOXELS, AFFINE),
        itk_image(),
        read_scan(path),
    ):
        assert_is_scan(as_scan(source))
    assert_is_scan(as_scan(nib.MGHImage(VOXELS, AFFINE)))
    assert_is_scan(as_scan(VOXELS[..., None].astype(">f8"), AFFINE))
    assert "affine" in refusal(as_scan, VOXELS)
    assert "affine" in refusal(as_scan, VOXELS, np.eye(3))
    assert "affine" in refusal(as_scan, path, AFFINE)
    assert "2D" in refusal(as_scan, sitk.Image([4, 4], sitk.sitkUInt8))


def test_a_nibabel_image_keeps_its_unit():
    image = nib.Nifti1Image(VOXELS, AFFINE)
    image.header.set_xyzt_units("micron")
    assert as_scan(image).grid.spacing == pytest.approx((0.0005, 0.00075, 0.002))


def test_the_callers_array_is_not_changed():
    voxels = VOXELS.astype(np.float32)[::-1]
    voxels[0, 0, 0] = np.nan
    assert as_scan(voxels, AFFINE).voxels[0, 0, 0] == 0
    assert np.isnan(voxels[0, 0, 0])


def test_nifti_needs_no_heavy_library(tmp_path):
    code = (
        "import sys; from vesselseg.io import cases, labels, scans; labels.read_labels(sys.argv[1]);"
        "print({'scipy.ndimage', 'pandas', 'torch', 'SimpleITK', 'tifffile'} & set(sys.modules))"
    )
    path = save(tmp_path / "a.nii.gz", VOXELS % 2)
    assert subprocess.check_output([sys.executable, "-c", code, path], text=True).strip() == "set()"


def test_real_files_agree_with_their_libraries(shared):
    files = [*shared.glob("formats/*/*.nii*"), *shared.glob("data/small_scans/*.nii.gz")]
    for path in files:
        image = nib.load(path)
        if image.ndim == 4:
            assert "4D" in refusal(read_scan, path)
        else:
            voxels = image.get_fdata(dtype=np.float32)
            assert_is_scan(read_scan(path), np.nan_to_num(voxels, nan=np.nanmin(voxels)), image.affine)
    for path in [*shared.glob("data/small_scans/*.mha"), shared / "formats/slicerio/CTChest4.nrrd"]:
        expected = as_scan(sitk.ReadImage(str(path)))
        assert_is_scan(read_scan(path), expected.voxels, expected.grid.affine)
