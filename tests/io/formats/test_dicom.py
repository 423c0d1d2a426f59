import numpy as np
import pydicom
import pytest
from io_builders import AFFINE, SECRET, VOXELS, assert_is_scan, refusal
from pydicom import uid

from vesselseg.datasets.finding import find_scans
from vesselseg.io.scans import read_grid, read_scan


def numbers(values):
    return [f"{value:.7f}" for value in values]


def write_series(folder, voxels=VOXELS, affine=AFFINE, *, number=1, slopes=None, syntax=None):
    """CT slices whose file names and instance numbers say nothing of their order."""
    folder.mkdir(parents=True, exist_ok=True)
    lps = np.diag([-1, -1, 1, 1]) @ affine
    spacing = np.linalg.norm(lps[:3, :3], axis=0)
    paths = []
    for index in range(voxels.shape[2]):
        file = pydicom.Dataset()
        file.set_pixel_data(voxels[:, :, index].T.copy(), "MONOCHROME2", 16)
        file.SOPClassUID, file.Modality = uid.CTImageStorage, "CT"
        file.SeriesInstanceUID, file.SeriesNumber, file.InstanceNumber = f"1.2.{number}", number, 1
        file.PatientName = file.SeriesDescription = SECRET
        file.PixelSpacing, file.SliceThickness = numbers(spacing[1::-1]), 9
        file.ImageOrientationPatient = numbers((lps[:3, :2] / spacing[:2]).T.ravel())
        file.ImagePositionPatient = numbers((lps @ (0, 0, index, 1))[:3])
        file.RescaleSlope, file.RescaleIntercept = slopes[index] if slopes else 1, -1024
        if syntax == uid.RLELossless:
            file.compress(syntax)
        elif syntax:
            file.file_meta.TransferSyntaxUID = syntax
        paths.append(folder / f"{number}.{index * 5 % 11}")
        file.save_as(paths[-1], enforce_file_format=True)
    return paths


@pytest.mark.parametrize("syntax", [None, uid.ImplicitVRLittleEndian, uid.RLELossless])
def test_one_series_and_a_cut_off_slice(tmp_path, syntax):
    voxels = np.random.default_rng(0).integers(4000, size=(32, 24, 7), dtype=np.int16)
    paths = write_series(tmp_path, voxels, syntax=syntax)
    (tmp_path / "notes.txt").write_text("not a slice")
    assert_is_scan(read_scan(tmp_path), voxels - 1024)
    np.testing.assert_allclose(read_grid(tmp_path).affine, AFFINE, atol=1e-4)
    content = paths[-1].read_bytes()
    for keep in (-10, -70, 400, 140):
        paths[-1].write_bytes(content[:keep])
        assert paths[-1].name in refusal(read_scan, tmp_path)


def test_each_slice_has_its_own_rescaling(tmp_path):
    slopes = [1, 0.5, 2, 1, 1, 300, 1]
    write_series(tmp_path, slopes=slopes)
    assert_is_scan(read_scan(tmp_path), VOXELS * slopes - 1024)


def test_gantry_tilt_becomes_a_shear(tmp_path):
    tilted = AFFINE.copy()
    tilted[:3, 2] += 0.9 * tilted[:3, 1]
    write_series(tmp_path, affine=tilted)
    assert_is_scan(read_scan(tmp_path), VOXELS - 1024, tilted)


def test_missing_and_repeated_slices(tmp_path):
    paths = write_series(tmp_path)
    content = paths[3].read_bytes()
    (tmp_path / "copy").write_bytes(content)
    assert "lie where another does" in refusal(read_scan, tmp_path)
    (tmp_path / "copy").unlink()
    paths[3].unlink()
    assert "from 2 to 4 mm, the widest after slice 3" in refusal(read_scan, tmp_path)
    assert "Give the folder" in refusal(read_scan, paths[0])


def test_scouts_and_reports_are_left_out_and_series_never_mixed(tmp_path, caplog):
    report = pydicom.dcmread(write_series(tmp_path)[0])
    report.SOPClassUID = report.file_meta.MediaStorageSOPClassUID = uid.BasicTextSRStorage
    del report.PixelData, report.Rows, report.Columns
    report.save_as(tmp_path / "report.dcm")
    write_series(tmp_path, VOXELS[:, :, :1], np.eye(4), number=2)
    assert_is_scan(read_scan(tmp_path), VOXELS - 1024)
    assert "Series 1 is read" in caplog.text
    assert SECRET not in caplog.text
    write_series(tmp_path, VOXELS[:, :, :5], number=3)
    assert "number 1 (7 slices), number 3 (5 slices)" in refusal(read_scan, tmp_path)


def test_a_folder_is_one_case_or_holds_several(tmp_path):
    write_series(tmp_path / "a.1")
    write_series(tmp_path / "b" / "study" / "series")
    (tmp_path / "empty").mkdir()
    assert find_scans(tmp_path / "a.1") == {"a.1": (tmp_path / "a.1",)}
    assert find_scans(tmp_path) == {"a.1": (tmp_path / "a.1",), "b": (tmp_path / "b",)}
    assert_is_scan(read_scan(tmp_path / "b"), VOXELS - 1024)
