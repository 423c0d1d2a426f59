import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from io_builders import AFFINE, MASK, VOXELS, assert_is_scan, refusal

from vesselseg.geometry.grid import Grid
from vesselseg.io.formats.nifti import write_nifti
from vesselseg.io.labels import read_labels
from vesselseg.io.scans import read_scan
from vesselseg.io.stamps import content_digest


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (nib.Nifti1Pair, "a.hdr"), (nib.Nifti1Pair, "A.IMG"), (nib.Nifti1Pair, "a.hdr.gz"),
        (nib.AnalyzeImage, "a.hdr"), (nib.MGHImage, "a.mgz"), (nib.MGHImage, "a.mgh"),
    ],
)  # fmt: skip
def test_a_scan_and_its_mask_lie_where_nibabel_puts_them(tmp_path, kind, name):
    kind(VOXELS, AFFINE).to_filename(tmp_path / name)
    scan, affine = read_scan(tmp_path / name), nib.load(tmp_path / name).affine
    assert_is_scan(scan, affine=affine)
    write_nifti(tmp_path / "mask.nii", MASK, scan.grid)
    np.testing.assert_allclose(nib.load(tmp_path / "mask.nii").affine, affine, atol=1e-5)


def test_voxels_that_are_cut_off_or_missing(tmp_path):
    nib.AnalyzeImage(VOXELS, AFFINE).to_filename(path := tmp_path / "a.hdr")
    before = content_digest(path)
    (tmp_path / "a.img").write_bytes(bytes(400))
    assert content_digest(path) != before
    assert "cut off" in refusal(read_scan, path)
    (tmp_path / "a.img").unlink()
    assert "a.img, are missing" in refusal(read_scan, path)


def test_a_label_with_no_position_is_never_mirrored(tmp_path):
    nib.AnalyzeImage(MASK, np.eye(4)).to_filename(path := tmp_path / "a.hdr")
    centred = nib.affines.from_matvec(np.eye(3), (-2, -2.5, -3))
    assert "may be mirrored" in refusal(read_labels, path, onto=Grid(MASK.shape, centred))


def test_a_label_that_itk_saved_for_an_analyze_scan(tmp_path):
    nib.AnalyzeImage(MASK, AFFINE).to_filename(path := tmp_path / "a.hdr")
    sitk.WriteImage(sitk.ReadImage(str(path)), str(tmp_path / "label.nii"))
    np.testing.assert_array_equal(read_labels(tmp_path / "label.nii", onto=read_scan(path).grid).voxels, MASK)
