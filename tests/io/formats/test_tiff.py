import numpy as np
import pytest
import tifffile
from io_builders import MASK, VOXELS, assert_is_scan, refusal

from vesselseg.io.labels import read_labels
from vesselseg.io.scans import read_grid, read_scan

IN_MM = np.diag([-0.5, -0.25, 5, 1])
IN_MICRONS = np.diag([-0.0005, -0.00025, 0.005, 1])
IMAGEJ = {"imagej": True, "resolution": (2, 4), "metadata": {"axes": "ZYX", "spacing": 5, "unit": "\\u00B5m"}}
OME = {
    "ome": True,
    "metadata": {"axes": "ZYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.25, "PhysicalSizeZ": 5},
}


def stack(folder, voxels=VOXELS, *, sidecar='{"spacing": [5, 0.25, 0.5]}', **options):
    tifffile.imwrite(folder / "a_0000.tif", voxels.T, **{"photometric": "minisblack"} | options)
    if sidecar:
        (folder / "a.json").write_text(sidecar)
    return folder / "a_0000.tif"


@pytest.mark.parametrize("dtype", ["u1", ">u2", "f8"])
@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}, {"metadata": None}, {"bigtiff": True}])
def test_sidecar_spacing_is_slice_row_column(tmp_path, dtype, options):
    assert_is_scan(read_scan(stack(tmp_path, VOXELS.astype(dtype), **options)), affine=IN_MM)


@pytest.mark.parametrize("options", [IMAGEJ, IMAGEJ | {"truncate": True}, OME])
def test_own_metadata_unless_there_is_a_sidecar(tmp_path, options):
    assert_is_scan(read_scan(stack(tmp_path, sidecar=None, **options)), affine=IN_MICRONS)
    assert_is_scan(read_scan(stack(tmp_path, **options)), affine=IN_MM)


def test_stack_written_slice_by_slice(tmp_path):
    (tmp_path / "a.json").write_text('{"spacing": [5, 0.25, 0.5], "unit": "micron"}')
    for plane in VOXELS.T:
        tifffile.imwrite(tmp_path / "a.tiff", plane, append=True)
    assert_is_scan(read_scan(tmp_path / "a.tiff"), affine=IN_MICRONS)


def test_three_slices_that_tifffile_stored_as_colour_planes(tmp_path):
    path = stack(tmp_path, VOXELS[:, :, :3], photometric="rgb", planarconfig="separate")
    assert_is_scan(read_scan(path), VOXELS[:, :, :3], IN_MM)


def test_only_a_label_may_lack_a_spacing(tmp_path):
    grid = read_grid(stack(tmp_path))
    (tmp_path / "a.json").unlink()
    assert "no voxel size. Put a.json" in refusal(read_scan, tmp_path / "a_0000.tif")
    assert_is_scan(read_labels(stack(tmp_path, MASK * 255, sidecar=None), onto=grid), MASK, IN_MM)
    assert "a.json: spacing.1" in refusal(read_scan, stack(tmp_path, sidecar='{"spacing": [5, 0, 1]}'))


@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}, {"metadata": None}, IMAGEJ, OME])
def test_a_cut_off_file_is_never_a_shorter_stack(tmp_path, options):
    voxels = np.random.default_rng(0).integers(999, size=(20, 20, 7)).astype("u2")
    path = stack(tmp_path, voxels, **options)
    content = path.read_bytes()
    for keep in range(100, 5600, 311):
        path.write_bytes(content[:keep])
        assert "cut off" in refusal(read_scan, path).removeprefix(str(path))


@pytest.mark.parametrize(
    ("shape", "options", "cause"),
    [((3, 8, 8), {"photometric": "rgb"}, "RGB"), ((8, 8), {}, "2D"), ((8, 8, 2, 5), {}, "4D")],
)
def test_what_is_no_grey_stack(tmp_path, shape, options, cause):
    assert cause in refusal(read_scan, stack(tmp_path, np.zeros(shape, "u1"), **options))
