import numpy as np
import pydicom
import pytest
from io_builders import oblique, save
from pydicom import uid

from vesselseg import InputError, measure
from vesselseg.cli.main import main
from vesselseg.io.classes import Labels

_x, _y, _z = np.indices((21, 18, 30))
MASK = ((np.hypot(_x - 7 - 0.2 * _z, _y - 8.3) <= 4) * np.where(_z < 12, 2, 9) * (_z < 26)).astype(np.uint8)
UPRIGHT = oblique((0.5, 0.6, 1))
TILTED = UPRIGHT @ np.array([[1, 0, 0, 0], [0, 1, 0.4, 0], [0, 0, 1, 0], [0, 0, 0, 1]])


def write_series(folder, affine, frame="1.2.3"):
    """The mask's scan as CT slices, with few tags. Gives the index of each slice by its identifier."""
    folder.mkdir()
    lps, slices = np.diag([-1, -1, 1, 1]) @ affine, {}
    spacing = np.linalg.norm(lps[:3, :3], axis=0)
    for index in range(MASK.shape[2]):
        file = pydicom.Dataset()
        file.set_pixel_data(np.int16(300) * (MASK[:, :, index].T.copy() > 0), "MONOCHROME2", 16)
        file.SOPClassUID, file.Modality, file.PatientID = uid.CTImageStorage, "CT", "P7"
        file.StudyInstanceUID, file.SeriesInstanceUID, file.FrameOfReferenceUID = "1.2.1", "1.2.2", frame
        file.PixelSpacing, file.SliceThickness = spacing[1::-1].round(7).tolist(), 1
        file.ImageOrientationPatient = (lps[:3, :2] / spacing[:2]).T.ravel().round(7).tolist()
        file.ImagePositionPatient = (lps @ (0, 0, index, 1))[:3].round(7).tolist()
        file.save_as(folder / f"{index * 7 % 31}.dcm", enforce_file_format=True)
        slices[file.SOPInstanceUID] = index
    return slices


@pytest.mark.parametrize("affine", [UPRIGHT, TILTED], ids=["oblique", "gantry tilt"])
def test_pydicom_finds_each_class_on_its_own_slices(tmp_path, affine):
    slices = write_series(tmp_path / "ct", affine)
    file = save(tmp_path / "mask.nii.gz", MASK.T, affine[:, [2, 1, 0, 3]])
    labels = Labels({"aorta": 2, "artère 肝": 9})
    assert not measure(file, tmp_path, scans=tmp_path / "ct", labels=labels, dicom_seg=True).failed
    stored = pydicom.dcmread(tmp_path / "mask/segmentation.dcm")
    assert stored.SOPClassUID == uid.SegmentationStorage
    assert (stored.PatientID, stored.StudyInstanceUID, stored.FrameOfReferenceUID) == ("P7", "1.2.1", "1.2.3")
    assert [segment.SegmentLabel for segment in stored.SegmentSequence] == ["aorta", "artère 肝"]
    rebuilt = np.zeros_like(MASK)
    for plane, frame in zip(stored.pixel_array, stored.PerFrameFunctionalGroupsSequence, strict=True):
        index = slices[frame.DerivationImageSequence[0].SourceImageSequence[0].ReferencedSOPInstanceUID]
        corner = np.array(frame.PlanePositionSequence[0].ImagePositionPatient) * (-1, -1, 1)
        assert corner == pytest.approx((affine @ (0, 0, index, 1))[:3], abs=1e-4)
        rebuilt[plane.T > 0, index] = [2, 9][
            frame.SegmentIdentificationSequence[0].ReferencedSegmentNumber - 1
        ]
    assert np.array_equal(rebuilt, MASK)


def test_an_anonymised_series_with_no_frame_of_reference(tmp_path):
    write_series(tmp_path / "ct", UPRIGHT, frame="")
    file = save(tmp_path / "mask.nii.gz", MASK, UPRIGHT)
    assert not measure(file, tmp_path, scans=tmp_path / "ct", dicom_seg=True).failed
    assert pydicom.dcmread(tmp_path / "mask/segmentation.dcm").pixel_array.sum() == np.count_nonzero(MASK)


def test_a_multi_frame_scan_whose_frames_are_in_no_order(tmp_path):
    def item(**tags):
        dataset = pydicom.Dataset()
        dataset.update(tags)
        return dataset

    write_series(tmp_path / "ct", UPRIGHT)
    slices = [pydicom.dcmread(file) for file in sorted((tmp_path / "ct").iterdir())]
    first, scan = slices[0], item(SOPClassUID=uid.EnhancedCTImageStorage, Modality="CT")
    scan.update(
        {tag: first[tag].value for tag in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")}
    )
    scan.set_pixel_data(np.array([one.pixel_array for one in slices]), "MONOCHROME2", 16)
    scan.SharedFunctionalGroupsSequence = [
        item(
            PixelMeasuresSequence=[item(PixelSpacing=first.PixelSpacing, SliceThickness=1)],
            PlaneOrientationSequence=[item(ImageOrientationPatient=first.ImageOrientationPatient)],
        )
    ]
    scan.PerFrameFunctionalGroupsSequence = [
        item(PlanePositionSequence=[item(ImagePositionPatient=one.ImagePositionPatient)]) for one in slices
    ]
    scan.save_as(tmp_path / "scan.dcm", enforce_file_format=True)
    file = save(tmp_path / "mask.nii.gz", MASK, UPRIGHT)
    assert not measure(file, tmp_path, scans=tmp_path / "scan.dcm", dicom_seg=True).failed
    stored = pydicom.dcmread(tmp_path / "mask/segmentation.dcm")
    assert stored.pixel_array.sum() == np.count_nonzero(MASK)
    for plane, frame in zip(stored.pixel_array, stored.PerFrameFunctionalGroupsSequence, strict=True):
        source = slices[frame.DerivationImageSequence[0].SourceImageSequence[0].ReferencedFrameNumber - 1]
        assert np.array_equal(plane > 0, source.pixel_array > 0)


def test_it_is_written_only_on_request_and_only_for_dicom(tmp_path):
    write_series(tmp_path / "ct", UPRIGHT)
    file = save(tmp_path / "mask.nii.gz", MASK, UPRIGHT)
    assert main(["measure", "-i", file, "-o", tmp_path / "out", "--scans", tmp_path / "ct"]) == 0
    assert not list(tmp_path.glob("out/*/*.dcm"))
    assert "no DICOM series" in measure(file, tmp_path / "out", scans=file, dicom_seg=True).failed["mask"]
    with pytest.raises(InputError, match="--scans"):
        measure(file, tmp_path / "out", dicom_seg=True)
