import gzip
import re
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from io_builders import AFFINE, SECRET, VOXELS, assert_is_scan, refusal, save

from vesselseg.io.formats.nifti import write_nifti
from vesselseg.io.scans import read_grid, read_scan

NAMES = [f"{stem}{ending}" for stem in ("raw", "zipped") for ending in (".nrrd", ".nhdr", ".mha", ".mhd")]
DIRECTIONS = (
    "space: right-anterior-superior\nspace directions: (2,0,0) (0,3,0) (0,1,4)\nspace origin: (7,8,9)"
)
SHEARED = np.array([[2, 0, 0, 7], [0, 3, 1, 8], [0, 0, 4, 9], [0, 0, 0, 1]])
RAW = VOXELS.astype(">i2").tobytes("F")


def nrrd(path, geometry=DIRECTIONS, *, encoding="raw", data=RAW, sizes="5 6 7"):
    lines = f"type: short\ndimension: {len(sizes.split())}\nsizes: {sizes}\nendian: big\nencoding: {encoding}"
    path.write_bytes(f"NRRD0004\n{lines}\n{geometry}\nPatientName:={SECRET}\n\n".encode() + data)
    return path


def data_file(path):
    return next((other for other in path.parent.iterdir() if other != path), path)


@pytest.mark.parametrize("name", NAMES)
def test_voxels_and_geometry(tmp_path, name):
    assert_is_scan(read_scan(save(tmp_path / name)))


@pytest.mark.parametrize("name", NAMES)
def test_cut_off_data(tmp_path, name):
    data = data_file(save(tmp_path / name))
    data.write_bytes(data.read_bytes()[:-3])
    assert "is cut off" in refusal(read_scan, tmp_path / name)


@pytest.mark.parametrize("name", NAMES[4:])
def test_failed_checksum(tmp_path, name):
    data = data_file(save(tmp_path / name))
    content = bytearray(data.read_bytes())
    content[-2 if "mh" in name else -6] ^= 1
    data.write_bytes(content)
    assert "fails its checksum" in refusal(read_scan, tmp_path / name)


@pytest.mark.parametrize("name", ["a.nhdr", "a.mhd"])
def test_missing_data_file(tmp_path, name):
    data_file(save(tmp_path / name)).unlink()
    assert "data file" in refusal(read_scan, tmp_path / name)


@pytest.mark.parametrize(
    ("encoding", "data"),
    [("raw", RAW), ("gzip", gzip.compress(RAW)), ("ascii", " ".join(map(str, VOXELS.ravel("F"))).encode())],
    ids=["raw", "gzip", "ascii"],
)
def test_big_endian_sheared_ras(tmp_path, encoding, data):
    assert_is_scan(read_scan(nrrd(tmp_path / "a.nrrd", encoding=encoding, data=data)), affine=SHEARED)


def test_fields_in_capitals_and_bytes_to_skip(tmp_path):
    geometry = DIRECTIONS + '\nSpace Units: "um" "um" "um"\nbyte skip: 2'
    path = nrrd(
        tmp_path / "a.nrrd", geometry, encoding="gzip", data=gzip.compress(b"no" + VOXELS.tobytes("F"))
    )
    path.write_bytes(path.read_bytes().replace(b"endian: big", b"Endian: little"))
    assert_is_scan(read_scan(path), affine=np.diag([1e-3, 1e-3, 1e-3, 1]) @ SHEARED)


@pytest.mark.parametrize("field", [b"BinaryDataByteOrderMSB", b"ElementByteOrderMSB"])
def test_big_endian_compressed_metaimage(tmp_path, field):
    path = save(tmp_path / "zipped.mha", VOXELS.byteswap())
    path.write_bytes(path.read_bytes().replace(b"BinaryDataByteOrderMSB = False", field + b" = True"))
    assert_is_scan(read_scan(path))


@pytest.mark.parametrize("unit", ["um", "microns", "µm"])
def test_microns_are_converted_and_written_back(tmp_path, unit):
    grid = read_grid(nrrd(tmp_path / "a.nrrd", DIRECTIONS + "\nspace units:" + f' "{unit}"' * 3))
    np.testing.assert_allclose(grid.affine[:3], SHEARED[:3] / 1000)
    write_nifti(tmp_path / "mask.nii", VOXELS, grid)
    written = nib.load(tmp_path / "mask.nii")
    np.testing.assert_allclose(written.affine, SHEARED, atol=1e-6)
    assert written.header.get_xyzt_units()[0] == "micron"


def test_spacings_with_units(tmp_path):
    grid = read_grid(nrrd(tmp_path / "a.nrrd", 'spacings: 1 2 5\nunits: "um" "um" "um"'))
    assert grid.spacing == pytest.approx((0.001, 0.002, 0.005))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"encoding": "bzip2"}, "with bzip2 compression"),
        ({"sizes": "4294967301 6 7"}, "over the limit"),
        ({"sizes": "1500 1500 1500", "encoding": "gzip", "data": gzip.compress(RAW)}, "is cut off"),
        ({"encoding": "gzip", "data": gzip.compress(RAW[:-2])}, "is cut off"),
        ({"geometry": f"space: {SECRET}"}, "damaged"),
        ({"geometry": "kinds: space space time\nspacings: 1 1 0.1"}, "2D film"),
        ({"geometry": "kinds: Time domain domain"}, "5 planes are time points"),
        ({"geometry": "spacings: 1 1", "sizes": "30 7"}, "2D"),
        ({"geometry": "spacings: 1 1 1 1", "sizes": "5 3 7 2"}, "4D"),
        ({"geometry": "kinds: RGB-color domain domain domain", "sizes": "3 5 2 7"}, "RGB"),
    ],
)
def test_refusals(tmp_path, options, cause):
    assert cause in refusal(read_scan, nrrd(tmp_path / "a.nrrd", **options))


def test_fourth_axis_of_length_one(tmp_path):
    image = sitk.JoinSeries([sitk.ReadImage(str(save(tmp_path / "a.mha")))])
    sitk.WriteImage(image, str(tmp_path / "b.mha"))
    assert_is_scan(read_scan(tmp_path / "b.mha"))


@pytest.mark.parametrize("field", [b"CompressedDataSize = 20", b"CompressedDataSize = -5", b"NDims = 39"])
def test_header_fields_that_itk_does_not_check(tmp_path, field):
    path = save(tmp_path / "zipped.mha")
    path.write_bytes(re.sub(field.split()[0] + rb" = \d+", field, path.read_bytes()))
    assert "damaged" in refusal(read_scan, path)


@pytest.mark.parametrize(("unit", "mm"), [("um", 1e-3), ("cm", 10), ("?", 1)])
def test_other_spellings_of_the_unit(tmp_path, unit, mm):
    scale = np.diag([mm, mm, mm, 1])
    path = nrrd(tmp_path / "a.nrrd", DIRECTIONS + "\nspaceunits:" + f' "{unit}"' * 3)
    assert_is_scan(read_scan(path), affine=scale @ SHEARED)
    path = save(tmp_path / "a.mha")
    path.write_bytes(path.read_bytes().replace(b"DimSize", f"DistanceUnits = {unit}\nDimSize".encode()))
    assert_is_scan(read_scan(path), affine=scale @ AFFINE)


def test_a_missing_voxel_size_is_named(tmp_path, caplog):
    read_scan(nrrd(tmp_path / "a.nrrd"))
    assert not caplog.text
    read_scan(nrrd(tmp_path / "a.nrrd", "kinds: domain domain domain"))
    assert "1 mm is assumed" in caplog.text


@pytest.mark.parametrize("has_links", [True, False])
@pytest.mark.parametrize("ending", [".nrrd", ".nhdr", ".mha", ".mhd"])
def test_simpleitk_sees_only_ascii_names_as_windows_needs(tmp_path, monkeypatch, ending, has_links):
    def set_name(reader, name, original=sitk.ImageFileReader.SetFileName):
        assert name.isascii()
        assert ending in (".nrrd", ".mha") or Path(name).read_bytes().isascii()
        original(reader, name)

    def no_link(*_):
        raise PermissionError

    path = save(tmp_path / "Müller" / f"血管{ending}")
    monkeypatch.setattr(sitk.ImageFileReader, "SetFileName", set_name)
    monkeypatch.setattr(tempfile, "tempdir", str(path.parent))
    if not has_links:
        monkeypatch.setattr(Path, "symlink_to", no_link)
    assert_is_scan(read_scan(path))
