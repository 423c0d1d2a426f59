import numpy as np
import pytest
import tifffile
from io_builders import GRID, MASK, VOXELS, assert_is_scan, refusal

from vesselseg.datasets.finding import find_scans
from vesselseg.io.labels import read_labels
from vesselseg.io.scans import read_grid, read_scan
from vesselseg.io.stamps import content_digest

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


@pytest.mark.parametrize("kind", [{"imagej": True}, {"ome": True}, {}])
@pytest.mark.parametrize(("axes", "cause"), [("TYX", "7 planes are time"), ("CYX", "7 planes are channels")])
def test_time_and_channels_are_no_depth_unless_the_user_says_so(tmp_path, kind, axes, cause):
    assert cause in refusal(read_scan, stack(tmp_path, metadata={"axes": axes}, **kind))
    (tmp_path / "a.json").write_text('{"spacing": [5, 0.25, 0.5], "axes": "ZYX"}')
    assert_is_scan(read_scan(tmp_path / "a_0000.tif"), affine=IN_MM)


@pytest.mark.parametrize(
    ("axes", "kind"),
    [
        ("CZYX", {"ome": True}),
        ("ZCYX", {"ome": True}),
        ("ZCYX", {"imagej": True, "truncate": True}),
        ("ZYXC", {}),
    ],
)
def test_one_of_several_channels(tmp_path, axes, kind):
    channels = np.stack([VOXELS.T + shift for shift in (0, 300)], axes.index("C"))
    names = {"Channel": {"Name": ["DAPI", "Lectin"]}} if "ome" in kind else {}
    path = stack(tmp_path, channels.T, metadata={"axes": axes, **names}, **kind)
    assert "2 channels. Pick the one that shows the vessels with --channel (1 to 2" in refusal(
        read_scan, path
    )
    assert "no channel 0" in refusal(read_scan, path, channel=0)
    assert_is_scan(read_scan(path, channel=1), affine=IN_MM)
    assert_is_scan(read_scan(path, channel="lectin" if names else "2"), VOXELS + 300, IN_MM)


def test_imagej_stores_signed_values_with_a_line(tmp_path):
    line = {"cf": 0, "c0": -32768.0, "c1": 1.0}
    stored = (VOXELS.astype(int) + 32768 - 100).astype("u2")
    path = stack(tmp_path, stored, **IMAGEJ | {"metadata": IMAGEJ["metadata"] | line})
    assert_is_scan(read_scan(path), VOXELS - 100, IN_MM)


def test_an_assumed_step_is_named_and_a_label_needs_none(tmp_path, caplog):
    options = {"imagej": True, "resolution": (2, 4 / 3), "metadata": {"axes": "ZYX", "unit": "mm"}}
    path = stack(tmp_path, MASK, sidecar=None, **options)
    assert_is_scan(read_labels(path, onto=GRID), MASK)
    assert not caplog.text
    assert read_scan(path).grid.spacing == pytest.approx((0.5, 0.75, 1))
    assert "1 mm is assumed" in caplog.text
    assert "a.json" in caplog.text


@pytest.mark.parametrize(
    ("sidecar", "affine"),
    [('{"Manufacturer": "x"}', IN_MICRONS), ('{"PixelSize": [0.5, 0.25, 5], "PixelSizeUnits": "mm"}', IN_MM)],
)
def test_bids_sidecars(tmp_path, sidecar, affine):
    assert_is_scan(read_scan(stack(tmp_path, sidecar=sidecar, **OME)), affine=affine)


def planes(folder, name="s1_z{}.tif"):
    (folder / "a").mkdir()
    (folder / "a.json").write_text('{"spacing": [5, 0.25, 0.5]}')
    for number, plane in enumerate(VOXELS.T, 7):
        tifffile.imwrite(folder / "a" / name.format(number), plane)
    return folder / "a"


def test_a_folder_of_planes_is_one_scan(tmp_path):
    folder = planes(tmp_path)
    assert find_scans(tmp_path) == find_scans(folder) == {"a": (folder,)}
    assert_is_scan(read_scan(folder), affine=IN_MM)
    before = content_digest(folder)
    (tmp_path / "a.json").write_text('{"spacing": [6, 0.25, 0.5]}')
    assert content_digest(folder) != before
    tifffile.imwrite(folder / "s1_z9.tif", VOXELS[0])
    assert "s1_z9.tif: It is no single plane of the size" in refusal(read_scan, folder)
    (folder / "s1_z9.tif").unlink()
    assert "missing between s1_z8.tif and s1_z10.tif" in refusal(read_scan, folder)
    tifffile.imwrite(folder / "s2_z9.tif", VOXELS.T[0])
    assert "more than one number" in refusal(read_scan, folder)


def test_planes_that_count_time(tmp_path):
    assert "count time points" in refusal(read_scan, planes(tmp_path, "z01_t{}.tif"))


def test_an_ome_stack_in_many_files(tmp_path):
    data = "".join(
        f'<TiffData FirstZ="{z}" IFD="0"><UUID FileName="{9 - z}.ome.tif">urn:uuid:{z}</UUID></TiffData>'
        for z in range(7)
    )
    pixels = (
        '<Pixels DimensionOrder="XYZCT" Type="int16" SizeX="5" SizeY="6" SizeZ="7" SizeC="1" SizeT="1" '
        f'PhysicalSizeX="0.5" PhysicalSizeY="0.25" PhysicalSizeZ="5"><Channel/>{data}</Pixels>'
    )
    for z, plane in enumerate(VOXELS.T):
        xml = f'<?xml version="1.0"?><OME UUID="urn:uuid:{z}"><Image>{pixels}</Image></OME>'
        tifffile.imwrite(tmp_path / f"{9 - z}.ome.tif", plane, description=xml, metadata=None)
    assert find_scans(tmp_path) == {tmp_path.name: (tmp_path,)}
    for path in (tmp_path, tmp_path / "5.ome.tif"):
        assert_is_scan(read_scan(path), affine=IN_MICRONS)
    before = content_digest(tmp_path / "5.ome.tif")
    (tmp_path / "7.ome.tif").unlink()
    assert content_digest(tmp_path / "5.ome.tif") != before
    assert "1 of its 7 planes are missing" in refusal(read_scan, tmp_path)


@pytest.mark.parametrize("options", [IMAGEJ | {"truncate": True}, {"volumetric": True, "tile": (16, 16)}])
def test_stacks_in_a_single_page_are_no_planes(tmp_path, options):
    stack(tmp_path, **options).rename(tmp_path / "a_0001.tif")
    stack(tmp_path, **options)
    assert list(find_scans(tmp_path, channels=2)) == ["a"]
