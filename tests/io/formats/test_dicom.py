import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from io_builders import AFFINE, MASK, SECRET, VOXELS, assert_is_scan, oblique, refusal
from pydicom import uid
from pydicom.data import get_testdata_file

from vesselseg.datasets.finding import find_masks, find_scans
from vesselseg.io.formats.dicom import series_files
from vesselseg.io.labels import read_labels
from vesselseg.io.scans import read_grid, read_scan

pytestmark = pytest.mark.filterwarnings("ignore:::pydicom.filereader")


def numbers(values, decimals=7):
    return [f"{value:.{decimals}f}" for value in values]


def item(**tags):
    dataset = pydicom.Dataset()
    for keyword, value in tags.items():
        setattr(dataset, keyword, value)
    return dataset


def write_frames(path, voxels, **tags):
    file = item(SOPClassUID=uid.EnhancedMRImageStorage, SeriesInstanceUID="1.2.1", PatientName=SECRET)
    file.set_pixel_data(voxels.T.copy(), "MONOCHROME2", 16)
    file.update(item(**tags))
    file.save_as(path, enforce_file_format=True)
    return path


def write_enhanced(path, order=range(7), affine=AFFINE, *, is_shared=True, slopes=(1,) * 7, types=None):
    """The slices of VOXELS in `order`, described by functional groups alone."""
    lps = np.diag([-1, -1, 1, 1]) @ affine
    spacing = np.linalg.norm(lps[:3, :3], axis=0)
    plane = {
        "PixelMeasuresSequence": [item(PixelSpacing=numbers(spacing[1::-1]))],
        "PlaneOrientationSequence": [
            item(ImageOrientationPatient=numbers((lps[:3, :2] / spacing[:2]).T.ravel()))
        ],
    }
    groups = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=numbers((lps @ (0, 0, index, 1))[:3]))],
            PixelValueTransformationSequence=[item(RescaleSlope=slopes[index], RescaleIntercept=-7)],
            MRImageFrameTypeSequence=[
                item(FrameType=["ORIGINAL", "PRIMARY", types[place] if types else "M"])
            ],
            **({} if is_shared else plane),
        )
        for place, index in enumerate(order)
    ]
    return write_frames(
        path,
        VOXELS[:, :, list(order)],
        SharedFunctionalGroupsSequence=[item(**plane) if is_shared else item()],
        PerFrameFunctionalGroupsSequence=groups,
    )


def write_series(
    folder, voxels=VOXELS, affine=AFFINE, *, number=1, slopes=None, syntax=None, decimals=7, **tags
):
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
        file.ImagePositionPatient = numbers((lps @ (0, 0, index, 1))[:3], decimals)
        file.RescaleSlope, file.RescaleIntercept = slopes[index] if slopes else 1, -1024
        file.update(item(**tags))
        if syntax == uid.RLELossless:
            file.compress(syntax)
        elif syntax:
            file.file_meta.TransferSyntaxUID = syntax
        paths.append(folder / f"{number}.{index * 5 % 101}")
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
    assert "1 slice is missing: steps go from 2 to 4 mm, the widest after slice 3" in refusal(
        read_scan, tmp_path
    )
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


@given(
    order=st.permutations(range(7)),
    spacing=st.tuples(*[st.floats(0.2, 3)] * 3),
    degrees=st.tuples(*[st.sampled_from([0, 12, -45, 90, 180])] * 3),
    is_shared=st.booleans(),
    slopes=st.lists(st.sampled_from([1, 0.125, 300]), min_size=7, max_size=7),
)
def test_enhanced_frames_are_placed_and_rescaled_one_by_one(
    tmp_path_factory, order, spacing, degrees, is_shared, slopes
):
    path, affine = tmp_path_factory.mktemp("enhanced") / "a.dcm", oblique(spacing, degrees)
    write_enhanced(path, order, affine, is_shared=is_shared, slopes=slopes)
    assert_is_scan(read_scan(path), VOXELS * slopes - 7, affine)


@pytest.mark.parametrize(
    ("order", "cause"),
    [
        ([0, 1, 2, 5, 6], "2 frames are missing"),
        ([*range(7)] * 3, "3 phases of 7 slices"),
        ([2] * 5, "2D film of 5 time points"),
    ],
)
def test_enhanced_frames_that_are_no_one_volume(tmp_path, order, cause):
    assert cause in refusal(read_scan, write_enhanced(tmp_path / "a.dcm", order))


def test_a_volume_in_two_files_and_a_projection_among_its_frames(tmp_path, caplog):
    write_enhanced(tmp_path / "a.dcm", [4, 5, 6, 3], types=["M", "M", "M", "PROJECTION_IMAGE"])
    write_enhanced(tmp_path / "b.dcm", range(4))
    assert_is_scan(read_scan(tmp_path), VOXELS - 7)
    assert "projections or screenshots: 1" in caplog.text
    assert series_files(tmp_path) == [tmp_path / "b.dcm", tmp_path / "a.dcm"]


def test_older_multi_frame_files_are_a_stack_or_a_film(tmp_path):
    tags = {"SOPClassUID": uid.XRayAngiographicImageStorage, "PixelSpacing": [0.25, 0.5]}
    stack = write_frames(tmp_path / "a.dcm", VOXELS, SpacingBetweenSlices=3, **tags)
    assert_is_scan(read_scan(stack), affine=np.diag([-0.5, -0.25, 3, 1]))
    film = write_frames(stack, VOXELS, SpacingBetweenSlices=3, FrameIncrementPointer="FrameTime", **tags)
    assert "2D film of 7 time points" in refusal(read_scan, film)
    assert "ImagePositionPatient is" in refusal(read_scan, write_frames(stack, VOXELS, **tags))


@pytest.mark.parametrize("syntax", [None, uid.RLELossless])
@pytest.mark.parametrize(
    "tags", [{"PhotometricInterpretation": "MONOCHROME1"}, {"SOPClassUID": uid.XRayAngiographicImageStorage}]
)
def test_tags_that_change_neither_values_nor_sizes(tmp_path, tags, syntax):
    write_series(tmp_path, VOXELS.astype(np.uint16), syntax=syntax, **tags)
    scan = read_scan(tmp_path)
    assert_is_scan(scan, VOXELS - 1024)
    assert scan.voxels.dtype == np.int16


@pytest.mark.parametrize("keyword", ["PixelSpacing", "ImageOrientationPatient", "ImagePositionPatient"])
def test_geometry_is_never_made_up(tmp_path, keyword):
    write_series(tmp_path, **{keyword: None})
    assert f"{keyword} is empty" in refusal(read_scan, tmp_path)


@pytest.mark.parametrize(
    "tags",
    [
        {"SOPClassUID": uid.SecondaryCaptureImageStorage},
        {"ImagePositionPatient": None},
        {"ImageType": ["DERIVED", "SECONDARY", "MIP_COR"], "SeriesInstanceUID": "1.2.1"},
    ],
)
def test_screenshots_and_projections_give_way_to_a_true_series(tmp_path, caplog, tags):
    paths = write_series(tmp_path)
    write_series(tmp_path, VOXELS[::-1], number=2, **tags)
    empty = item(SOPClassUID=uid.RealWorldValueMappingStorage, SOPInstanceUID="1.2.3")
    empty.save_as(tmp_path / "map.dcm", implicit_vr=True, enforce_file_format=True)
    assert_is_scan(read_scan(tmp_path), VOXELS - 1024)
    assert "screenshots: 7" in caplog.text
    assert series_files(tmp_path) == paths


@pytest.mark.parametrize("thickness", [None, 9, "step"])
@pytest.mark.parametrize(("step", "degrees"), [(0.625, (0, 0, 0)), (0.33, (0, 0, 0)), (1.25, (20, -10, 5))])
def test_rounded_positions_are_no_gaps(tmp_path, step, degrees, thickness):
    voxels, affine = np.tile(VOXELS, 4), oblique((0.3, 0.3, step), degrees)
    tags = {"SliceThickness": step if thickness == "step" else thickness}
    paths = write_series(tmp_path, voxels, affine, decimals=1, **tags)
    assert read_grid(tmp_path).spacing[2] == pytest.approx(step, rel=1e-6 if thickness == "step" else 0.005)
    paths[9].unlink()
    assert "1 slice is missing" in refusal(read_grid, tmp_path)


def test_files_with_no_preamble(tmp_path):
    for path in write_series(tmp_path / "a"):
        file = pydicom.dcmread(path)
        file.preamble = None
        del file.file_meta
        file.save_as(path, implicit_vr=True)
    assert_is_scan(read_scan(find_scans(tmp_path)["a"][0]), VOXELS - 1024)


@pytest.mark.parametrize("name", ["jp2klossless", "jpeg_ls_lossless", "bigendian"])
def test_codecs_against_pydicoms_own_sample(tmp_path, name):
    plain, coded = (pydicom.dcmread(get_testdata_file(f"MR_small{end}.dcm")) for end in ("", f"_{name}"))
    (folder := tmp_path / "血管").mkdir()
    for index in range(2):
        coded.ImagePositionPatient = [0, 0, index]
        coded.save_as(folder / f"{index}.dcm")
    np.testing.assert_array_equal(read_scan(folder).voxels[:, :, 1].T, plain.pixel_array)


def test_labels_as_dicom_beside_their_scans(tmp_path):
    for case in ("p1", "p2"):
        write_series(tmp_path / case / "PATIENT_DICOM")
        write_series(
            tmp_path / case / "MASKS_DICOM/vein", MASK.astype(np.uint16) * 255, number=2, RescaleIntercept=0
        )
    assert find_scans(tmp_path) == {case: (tmp_path / case / "PATIENT_DICOM",) for case in ("p1", "p2")}
    assert_is_scan(read_labels(find_masks(tmp_path)["p2"]), MASK)
    assert "MASKS_DICOM/vein, PATIENT_DICOM" in refusal(read_scan, tmp_path / "p1")
