import base64
import io
import zlib
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageColor
from report_cases import GRID, bar, scan_of
from vessel_shapes import Tube, draw, line

from vesselseg import measure_mask
from vesselseg.errors import InputError
from vesselseg.geometry.grid import Grid
from vesselseg.geometry.orientation import Layout
from vesselseg.io.classes import Labels
from vesselseg.io.scans import Scan
from vesselseg.report.packing import CT_WINDOW, pack_panels, pack_volume
from vesselseg.report.picture import write_projections
from vesselseg.report.projections import project, scale_bar
from vesselseg.report.scene import VERDICTS, make_scene
from vesselseg.report.vessels import pack_vessels

COLOURS = {key.name: ImageColor.getrgb(key.colour) for key in VERDICTS.values()}
layouts = st.builds(Layout, st.sampled_from(list(permutations(range(3)))), st.tuples(*[st.booleans()] * 3))


def stored_as(layout, *arrays):
    grid = Grid(layout.reorder(GRID.shape), layout.apply_to_affine(GRID.affine, GRID.shape))
    return grid, *map(layout.apply, arrays)


def count(image, name):
    return int((np.asarray(image)[..., :3] == COLOURS[name]).all(axis=-1).sum())


def decoded(url):
    return Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))


def marked_places(volume):
    """The patient coordinates of a packed volume's marks."""
    planes = np.frombuffer(zlib.decompress(base64.b64decode(volume["marks"])), np.uint8)
    steps = planes.reshape(4 + len(volume["overlays"]), -1)[:4].T.copy().view("<u4")
    indices = np.stack(np.unravel_index(steps.cumsum().astype(int), volume["shape"]), axis=1)
    return Grid(volume["shape"], np.array(volume["affine"])).to_patient(indices)


@given(layouts)
def test_a_voxel_lies_towards_its_side_letters_however_it_is_stored(layout):
    mask = np.zeros(GRID.shape, np.uint8)
    mask[21, 27, 16] = 1  # right, anterior and superior
    scene = make_scene(*stored_as(layout, mask * 9, mask))
    panels = project(scene, 512)
    assert [panel.sides for panel in panels] == ["ALPR", "SLIR", "SPIA"]
    assert [(panel.width_mm, panel.height_mm) for panel in panels] == [(24, 32), (24, 40), (32, 40)]
    for panel, pixel in zip(panels, [[4, 2], [3, 2], [3, 4]], strict=True):
        assert np.argwhere(np.asarray(panel.overlays["Mask"])[..., 3]).tolist() == [pixel]
        assert np.argwhere(np.asarray(panel.scan)).tolist() == [pixel]
    np.testing.assert_allclose(marked_places(pack_volume(scene, 1e6, with_scan=False)), [[21, 27, 32]])


def test_each_kind_of_error_has_its_colour_and_ignored_voxels_are_no_errors():
    labels = Labels(names={"artery": 1, "vein": 2, "ignore": 3})
    reference = bar(0) + bar(4, slice(0, 10)) + bar(12, slice(0, 5), value=2)
    reference[20:] = 3
    mask = bar(0) + bar(8, slice(0, 7)) + bar(12, slice(0, 5)) + bar(20, slice(0, 2))
    axial = project(make_scene(GRID, None, mask, reference, labels=labels), 512)[0].overlays["Errors"]
    lengths = {"Found": 24, "Missed": 10, "False find": 7, "Wrong class": 5, "Not scored": 2}
    assert {name: count(axial, name) / 3 for name in COLOURS} == lengths


def test_a_missed_rim_does_not_hide_the_found_vessel_behind_it():
    axial = project(make_scene(GRID, None, bar(), bar() | bar(z=8)), 512)[0].overlays["Errors"]
    assert (count(axial, "Found"), count(axial, "Missed")) == (72, 0)


def test_a_class_keeps_its_colour_whichever_others_occur():
    alone, among = (
        make_scene(GRID, None, mask).overlays[0].legend for mask in (bar(value=9), bar(value=9) + bar(0))
    )
    assert alone[1] == among[2] != among[1]


@given(st.integers(1, 30))
def test_shrinking_keeps_a_lone_voxel(longest):
    mask = np.zeros(GRID.shape, np.uint8)
    mask[23, 0, 7] = 1
    for panel in project(make_scene(GRID, None, mask), longest):
        assert max(panel.overlays["Mask"].size) <= longest
        assert np.count_nonzero(np.asarray(panel.overlays["Mask"])[..., 3]) == 1


def test_ct_is_windowed_whatever_its_filler():
    def scene(filler):
        scan = np.where(bar(), 300, 40).astype(np.int16)
        scan[:6], scan[:2], scan[20:, :4] = -1000, filler, 1200
        return make_scene(GRID, scan, bar())

    assert project(scene(-1024), 64)[0].scan == project(scene(-3024), 64)[0].scan
    volume = pack_volume(scene(-3024), 1e6, with_scan=True)
    slices = np.asarray(decoded(volume["strips"][0]), int).reshape(volume["shape"])
    assert volume["window"] == CT_WINDOW
    assert slices[slices.shape[0] // 2, 16, [3, 11, 17]] == pytest.approx([0, 128, 45], abs=8)


def test_microscopy_has_no_sides_and_a_tilt_is_measured():
    tiny = project(make_scene(Grid(GRID.shape, np.diag([1e-3, 1e-3, 5e-3, 1])), None, bar()), 64)
    assert [(panel.title, panel.sides) for panel in tiny] == [("XY", ""), ("XZ", ""), ("YZ", "")]
    assert scale_bar(tiny[0].width_mm) == (pytest.approx(0.005), "5 µm")
    turned = np.eye(4)
    turned[1:3, 1:3] = [[0.96, -0.28], [0.28, 0.96]]
    assert make_scene(Grid(GRID.shape, turned @ GRID.affine), None, bar()).tilt == pytest.approx(
        16.26, abs=0.01
    )


def test_even_noise_is_packed_within_its_budget_and_stays_in_place():
    random = np.random.default_rng(0)
    grid = Grid((200, 180, 60), np.eye(4))
    mask, reference = (random.random((2, *grid.shape)) < 0.005).astype(np.uint8)
    scene = make_scene(grid, random.integers(0, 99, grid.shape), mask, reference)
    assert sum(len(url) for panel in pack_panels(scene, 40e3) for url in panel.images.values()) <= 40e3
    volume = pack_volume(scene, 100e3, with_scan=True)
    assert len(volume["marks"]) + sum(map(len, volume["strips"])) <= 100e3
    assert sum(np.prod(decoded(strip).size) for strip in volume["strips"]) == np.prod(volume["shape"])
    block = volume["coarsened"][0]
    assert volume["coarsened"] == [block] * 3 != [1] * 3
    expected = np.unique(np.argwhere(mask | reference) // block, axis=0) * block + (block - 1) / 2
    np.testing.assert_allclose(np.unique(marked_places(volume), axis=0), expected)


def test_the_vessels_that_fit_their_budget_are_the_longest():
    mask = sum(bar(x, slice(0, 12 + x)) for x in (0, 6, 12, 18))
    measurement = measure_mask(mask, GRID.affine)
    whole, part = (pack_vessels(measurement, GRID, budget) for budget in (1e4, 560))
    assert (len(whole["list"]), whole["leftOut"]) == (4, 0)
    assert (part["list"], part["leftOut"]) == (whole["list"][:2], 2)
    steps = np.frombuffer(zlib.decompress(base64.b64decode(part["points"])), "<i4").reshape(5, -1)
    assert set(np.rint(steps[0].cumsum() * part["unit"])) == {19, 13}


def test_the_png_shows_misses_on_the_patients_side_and_at_true_aspect(tmp_path):
    scan = Scan(scan_of(bar()), GRID)
    plain = Image.open(write_projections(scan, bar(), tmp_path / "plain.png"))
    both = Image.open(write_projections(scan, bar(), str(tmp_path / "both.png"), reference=bar() + bar(20)))
    assert both.size == (plain.width, 2 * plain.height)
    axial = np.asarray(both)[plain.height : -60, :290]
    rows, columns = np.nonzero((np.abs(axial - np.array(COLOURS["Missed"])) < 60).all(axis=-1))
    assert columns.max() < 100  # the patient's right
    assert np.ptp(rows) == pytest.approx(24 * 11, abs=12)  # 40 mm are 440 pixels
    with pytest.raises(InputError, match=r"\.png"):
        write_projections(scan, bar(), tmp_path / "scan.nii.gz")


def ball_with_vessels(tissue, vessel, outside):
    """The grid, scan and mask of a noisy ball with five vessels. The mask misses the middle one."""
    x, y, z = np.indices((64, 64, 64)) - 32
    mask = (np.hypot(abs(x) - 12, abs(y) - 12) < 2) & (abs(z) < 14)
    scan = np.where(x**2 + y**2 + z**2 < 29**2, tissue, outside).astype(np.float32)
    scan[mask | ((np.hypot(x, y) < 2) & (abs(z) < 14))] = vessel
    scan += np.random.default_rng(0).normal(0, 8, scan.shape).astype(np.float32)
    return Grid(scan.shape, np.eye(4)), scan, mask.astype(np.uint8)


@pytest.mark.parametrize(
    ("tissue", "vessel", "outside"),
    [(300, 30, 0), (300, 30, 300), (300, 600, 0), (40, -600, -1000), (40, 300, -1000), (40, 300, 40)],
    ids=["black blood", "black blood crop", "bright blood", "dark in CT", "CT", "CT crop"],
)
def test_dark_and_bright_vessels_show_in_projections_and_slices(tissue, vessel, outside):
    scene = make_scene(*ball_with_vessels(tissue, vessel, outside))
    coronal = np.asarray(project(scene, 512)[1].scan, float)
    missed, beside = coronal[24:40, 31].mean(), coronal[24:40, 25].mean()
    assert np.sign(vessel - tissue) * (missed - beside) > 120
    volume = pack_volume(scene, 1e6, with_scan=True)
    assert volume["dark"] == (vessel < tissue)
    low, high = volume["window"]
    assert low <= min(tissue, vessel) < max(tissue, vessel) <= high
    assert high - low < 4 * abs(vessel - tissue)


def test_an_ungraded_narrowing_is_flagged_and_listed_before_longer_healthy_vessels():
    sides = [Tube(line((-30, y, 0), (30, y, 0)), 4) for y in (0, 25)]
    mask, grid = draw([*sides, Tube(line((0, 0, 0), (0, 25, 0)), 2)])
    vessels = pack_vessels(measure_mask(mask, grid.affine), grid, 1e6)["list"]
    assert [one["ungraded"] for one in vessels] == [True, False, False, False, False]
