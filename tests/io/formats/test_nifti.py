import gzip
import tracemalloc
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from io_builders import (
    AFFINE,
    GRID,
    MASK,
    SECRET,
    VOXELS,
    assert_is_scan,
    edit_header,
    oblique,
    refusal,
    save,
)

from vesselseg.geometry.grid import Grid
from vesselseg.io.formats.nifti import write_nifti
from vesselseg.io.scans import read_grid, read_scan

SHEARED = AFFINE @ np.array([[1, 0, 0, 0], [0, 1, 0.9, 0], [0, 0, 1, 0], [0, 0, 0, 1]])


@pytest.mark.parametrize("kind", [nib.Nifti1Image, nib.Nifti2Image])
@pytest.mark.parametrize("dtype", ["u1", ">i2", "<u2", ">u4", "<i8", ">u8", ">f4", "<f8"])
def test_every_encoding_gives_the_same_voxels(tmp_path, kind, dtype):
    header = kind.header_class(endianness=">" if dtype[0] == ">" else "<")
    kind(VOXELS[..., None].astype(dtype), AFFINE, header, dtype=dtype).to_filename(tmp_path / "a.nii.gz")
    scan = read_scan(tmp_path / "a.nii.gz")
    assert_is_scan(scan)
    assert scan.voxels.itemsize <= 4


@pytest.mark.parametrize(
    ("slope", "intercept", "expected"),
    [(2, -1024, VOXELS * 2 - 1024), (0, 5, VOXELS), (np.nan, np.nan, VOXELS), (0.5, np.nan, VOXELS / 2)],
)
def test_slope_and_intercept(tmp_path, slope, intercept, expected):
    path = edit_header(save(tmp_path / "a.nii"), scl_slope=slope, scl_inter=intercept)
    assert_is_scan(read_scan(path), expected)


@pytest.mark.parametrize(
    ("stored", "dtype", "intercept", "held"),
    [
        ([0, 4095], "<u2", -1024, np.int16),
        ([0, 65535], ">u2", -32768, np.int16),
        ([-32768, -1], "<i2", 32768, np.int16),
        ([0, 65535], "<u2", -1024, np.float32),
        ([-32768, 0], "<i2", -1, np.float32),
        ([0, 9], "<i2", 0.5, np.float32),
    ],
)
def test_a_whole_intercept_keeps_16_bits_where_the_values_fit(tmp_path, stored, dtype, intercept, held):
    header = nib.Nifti1Header(endianness=dtype[0])
    nib.Nifti1Image(np.array([[stored]], dtype), AFFINE, header, dtype=dtype).to_filename(tmp_path / "a.nii")
    voxels = read_scan(edit_header(tmp_path / "a.nii", scl_slope=1, scl_inter=intercept)).voxels
    assert (voxels.ravel().tolist(), voxels.dtype) == ([value + intercept for value in stored], held)


def test_content_decides_whether_a_file_is_zipped(tmp_path):
    plain = save(tmp_path / "a.nii").read_bytes()
    (tmp_path / "b.NII.GZ").write_bytes(plain)
    (tmp_path / "c.nii").write_bytes(gzip.compress(plain[:400]) + gzip.compress(plain[400:]))
    save(tmp_path / "b.NII.nii", VOXELS * 0)
    assert_is_scan(read_scan(tmp_path / "b.NII.GZ"))
    assert_is_scan(read_scan(tmp_path / "c.nii"))


def test_sform_then_qform_then_pixdim(tmp_path, caplog):
    image, other = nib.Nifti1Image(VOXELS, AFFINE), oblique(degrees=(0, 0, 90))
    image.set_qform(other, 1, update_affine=False)
    image.to_filename(path := tmp_path / "a.nii")
    assert_is_scan(read_scan(path))
    assert "sform and the qform disagree" in caplog.text
    assert_is_scan(read_scan(edit_header(path, srow_x=0, srow_y=0, srow_z=0)), affine=other)
    assert_is_scan(read_scan(edit_header(path, sform_code=0)), affine=other)
    assert_is_scan(read_scan(edit_header(path, qform_code=0)), affine=np.diag([0.5, 0.75, 2, 1]))
    assert "no usable voxel size" in refusal(read_scan, edit_header(path, pixdim=0))


@pytest.mark.parametrize(("code", "mm"), [(0, 1), (1, 1000), (2, 1), (3, 0.001), (3 + 8, 0.001)])
@pytest.mark.parametrize("codes", [(0, 0), (1, 0), (0, 4), (1, 2)])
def test_written_file_has_the_geometry_fields_and_no_text(tmp_path, code, mm, codes):
    image = nib.Nifti1Image(VOXELS, AFFINE)
    image.header.extensions.append(nib.nifti1.Nifti1Extension("comment", SECRET.encode()))
    image.to_filename(path := tmp_path / "a.nii")
    text = dict.fromkeys(["descrip", "aux_file", "db_name", "intent_name"], SECRET)
    edit_header(path, xyzt_units=code, qform_code=codes[0], sform_code=codes[1], scl_slope=0.3, **text)
    grid = read_grid(path)
    assert grid.spacing == pytest.approx(np.multiply((0.5, 0.75, 2), mm))
    write_nifti(tmp_path / "mask.nii", MASK > 0, grid)
    before, after = nib.load(path), nib.load(tmp_path / "mask.nii")
    for field in (
        "dim",
        "pixdim",
        "xyzt_units",
        "qform_code",
        "sform_code",
        "srow_y",
        "quatern_c",
        "qoffset_z",
    ):
        np.testing.assert_array_equal(after.header[field], before.header[field])
    np.testing.assert_array_equal(after.get_fdata(), MASK)
    assert after.get_data_dtype() == np.uint8
    assert SECRET.encode() not in (tmp_path / "mask.nii").read_bytes()


def test_fresh_grids_are_written_for_other_readers(tmp_path):
    path = tmp_path / "a.nii.gz"
    write_nifti(path, VOXELS.astype(">i2"), GRID)
    image = sitk.ReadImage(str(path))
    np.testing.assert_array_equal(sitk.GetArrayFromImage(image).T, VOXELS)
    corner = image.TransformIndexToPhysicalPoint((4, 5, 6))
    np.testing.assert_allclose(np.multiply(corner, (-1, -1, 1)), (AFFINE @ (4, 5, 6, 1))[:3], atol=1e-4)
    write_nifti(path, VOXELS, replace(read_grid(path), affine=SHEARED))
    np.testing.assert_allclose(nib.load(path).affine, SHEARED, atol=1e-5)
    assert nib.load(path).header["qform_code"] == 0


def test_nifti2_geometry_keeps_its_precision(tmp_path):
    nib.Nifti2Image(VOXELS, SHEARED).to_filename(tmp_path / "a.nii")
    write_nifti(tmp_path / "b.nii.gz", MASK, read_grid(tmp_path / "a.nii"))
    np.testing.assert_array_equal(nib.load(tmp_path / "b.nii.gz").affine, SHEARED)


def test_fourth_axis_and_scale(tmp_path):
    stored = np.stack([VOXELS, 255 - VOXELS], axis=-1).astype(np.uint8)
    write_nifti(tmp_path / "p.nii.gz", stored, GRID, scale=1 / 255)
    np.testing.assert_allclose(nib.load(tmp_path / "p.nii.gz").get_fdata(), stored / 255, atol=1e-6)


def test_nan_and_infinity_become_the_lowest_value(tmp_path, caplog):
    voxels, expected = VOXELS - 9.0, VOXELS - 9.0
    voxels[1, 2, :4], expected[1, 2, :4] = [np.nan, np.inf, -np.inf, 1e300], -9
    assert_is_scan(read_scan(save(tmp_path / "a.nii", voxels)), expected)
    assert "a.nii: 4 voxels" in caplog.text
    assert "Every voxel is NaN" in refusal(read_scan, save(tmp_path / "b.nii", voxels * np.nan))


@pytest.mark.parametrize(
    ("voxels", "cause"),
    [
        (np.zeros((4, 4, 4, 2), "u1"), "4D"),
        (np.zeros((4, 4, 4, 1, 3), "u1"), "4D"),
        (np.zeros((4, 4), "u1"), "2D"),
        (np.zeros((4, 4, 4), [("R", "u1"), ("G", "u1"), ("B", "u1")]), "RGB"),
        (np.zeros((4, 4, 4), "c8"), "complex"),
    ],
)
def test_what_is_no_grey_volume_is_refused(tmp_path, voxels, cause):
    assert cause in refusal(read_scan, save(tmp_path / "a.nii", voxels))


def test_one_slice_is_a_volume(tmp_path):
    assert_is_scan(read_scan(save(tmp_path / "a.nii", VOXELS[:, :, :1])), VOXELS[:, :, :1])


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
@pytest.mark.parametrize("keep", [30, 200, -9, -1])
def test_cut_off_files(tmp_path, name, keep):
    path = save(tmp_path / name)
    path.write_bytes(path.read_bytes()[:keep])
    assert f"{name}: The file is cut off" in refusal(read_scan, path)


def test_no_changed_bit_of_a_zipped_file_gives_other_voxels(tmp_path):
    path = save(tmp_path / "a.nii.gz")
    content = path.read_bytes()
    for position in range(20, len(content), 7):
        path.write_bytes(content[:position] + bytes([content[position] ^ 4]) + content[position + 1 :])
        refusal(read_scan, path)
    path.write_bytes(content[:-8] + bytes(4) + content[-4:])
    assert "checksum" in refusal(read_scan, path)


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize(("size", "cause"), [(30000, "over the limit"), (1500, "cut off"), (-3, "size of")])
def test_false_sizes_are_refused_from_the_header(tmp_path, zipped, size, cause):
    path = edit_header(save(tmp_path / "a.nii"), dim=[3, size, size, size, 1, 1, 1, 1])
    if zipped:
        path.write_bytes(gzip.compress(path.read_bytes()))
    assert cause in refusal(read_grid, path)


def test_endless_data_after_the_voxels_is_refused(tmp_path):
    path = save(tmp_path / "a.nii.gz")
    path.write_bytes(path.read_bytes() + gzip.compress(bytes(2**22)) * 500)
    assert "far more data" in refusal(read_scan, path)


def test_reading_and_writing_make_no_copy_of_the_volume(tmp_path):
    voxels = np.ones((256, 256, 100), order="F")
    voxels[3, 4, 5] = np.nan
    tracemalloc.start()
    write_nifti(tmp_path / "a.nii.gz", voxels, Grid(voxels.shape, AFFINE))
    scan = read_scan(tmp_path / "a.nii.gz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.4 * scan.voxels.nbytes


def test_an_sform_that_disagrees_with_pixdim_is_named(tmp_path, caplog):
    read_scan(path := save(tmp_path / "a.nii"))
    assert not caplog.text
    assert_is_scan(read_scan(edit_header(path, qform_code=0, pixdim=[1, 3, 3, 4, 1, 1, 1, 1])))
    assert "sform gives voxels of 0.5×0.75×2 mm, but pixdim gives 3×3×4 mm. The sform is used" in caplog.text


@pytest.mark.parametrize("channel", [1, 2, 3])
def test_one_volume_of_several(tmp_path, channel):
    path = save(tmp_path / "a.nii.gz", np.stack([VOXELS, VOXELS + 1, VOXELS + 2], axis=3))
    assert_is_scan(read_scan(path, channel=channel), VOXELS + channel - 1)
    path.write_bytes(path.read_bytes()[:-9])
    assert "cut off" in refusal(read_scan, path, channel=channel)
