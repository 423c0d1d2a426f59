import subprocess
import sys
from itertools import permutations, product

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from tubes import axis_distance, dice, load, save, scanned

from vesselseg.cli.main import main
from vesselseg.errors import InputError
from vesselseg.geometry.orientation import Layout
from vesselseg.phantoms.generator import make_phantom
from vesselseg.pretrained.draft import draft, draft_scan

EYE = np.eye(4)
SHAPE = (48, 64, 64)
DISTANCE = axis_distance(SHAPE, direction=(5, 1, 0))
TUBE = DISTANCE <= 2.5


def as_ct(image):
    """With air along one side."""
    image[:, :6] = -1000
    return image


@pytest.mark.parametrize("radius", [1.5, 4, 14])
@pytest.mark.parametrize("blood", [None, 350, 800], ids=["MR", "CT", "CT as dense as bone"])
def test_thin_and_thick_tubes_come_out_solid(radius, blood):
    tube = radius >= DISTANCE
    image = as_ct(scanned(tube, tissue=40, blood=blood)) if blood else scanned(tube)
    mask = draft_scan(image, EYE).mask
    assert dice(mask, tube) > 0.9
    assert mask[radius - 1 >= DISTANCE].mean() > 0.99


def test_dark_vessels_need_the_flag():
    image = scanned(TUBE, tissue=400, blood=100).astype(np.uint16)
    assert dice(draft_scan(image, EYE, dark=True).mask, TUBE) > 0.9
    assert not draft_scan(image, EYE).mask[TUBE].any()


@pytest.mark.parametrize(("method", "least"), [("otsu", 0.9), ("frangi", 0.7)])
def test_the_plain_methods_find_a_tube(method, least):
    assert dice(draft_scan(scanned(TUBE), EYE, method=method).mask, TUBE) > least


def test_a_ball_and_a_sheet_that_touches_the_vessel_are_left_out():
    i, j, k = np.indices(SHAPE)
    ball, sheet = (i - 24) ** 2 + (j - 12) ** 2 + (k - 12) ** 2 < 16, np.abs(i - 40) < 3
    mask = draft_scan(scanned(TUBE | ball | sheet), EYE).mask
    assert mask[TUBE & (i < 34)].mean() > 0.95
    assert not mask[ball].any() and mask[sheet].mean() < 0.02


def test_bone_is_left_out_of_ct():
    bone = np.roll(DISTANCE <= 5, 18, axis=2)
    image = as_ct(scanned(TUBE + 3.0 * bone, tissue=40, blood=340))
    assert dice(draft_scan(image, EYE).mask, TUBE) > 0.9


@pytest.mark.parametrize(("kind", "least"), [("mra", 0.8), ("microscopy", 0.5)])
def test_phantoms_are_drafted(kind, least):
    phantom = make_phantom(kind, shape=(96, 96, 48))
    assert dice(draft_scan(phantom.image, phantom.grid.affine).mask, phantom.labels) > least


def in_a_shell(brightness):
    """A tube that lies across a slab cut from a hollow ball, as a vessel does in a scan of the scalp."""
    i, j, k = np.indices((72, 72, 48))
    radius = np.sqrt((i - 36) ** 2 + (j - 36) ** 2 + (k - 24) ** 2)
    tube = (axis_distance(radius.shape, direction=(3, 1, 1)) <= 2) & (radius < 22)
    contrasts = tube + brightness * (np.abs(radius - 31) < 1.5) - (np.abs(radius - 28) < 1.5) / 3
    return scanned(contrasts - (radius > 32.5) / 3), tube


@pytest.mark.parametrize("brightness", [0.3, 1, 3, 10])
def test_a_thin_scalp_is_left_out_however_bright(brightness):
    image, tube = in_a_shell(brightness)
    mask = draft_scan(image, EYE).mask
    assert dice(mask, tube) > (0.9 if brightness < 10 else 0.8)


def test_a_triangular_sinus_under_the_skull_is_found():
    i, j, k = np.indices((72, 64, 64))
    depth = 70 - np.sqrt((i - 36) ** 2 + (j - 32) ** 2 + (k + 25) ** 2)
    sinus = (depth > 0) & (np.abs(j - 32) < 0.7 * (10 - depth))
    tube = (j - 14) ** 2 + (k - 12) ** 2 <= 5
    scalp = np.abs(depth + 11) < 1.5
    mask = draft_scan(scanned((sinus | tube) - (depth <= 0) / 3 + 1.3 * scalp), EYE).mask
    assert dice(mask, sinus | tube) > 0.9 and mask[scalp].mean() < 0.01


def test_a_lone_vessel_beside_a_face_is_found():
    tube = np.roll(axis_distance(SHAPE) <= 1.5, -29, axis=1)
    assert dice(draft_scan(scanned(tube), EYE).mask, tube) > 0.9


def test_a_vessel_in_a_sleeve_of_fat_keeps_its_width():
    image = scanned(TUBE - 0.4 * ((DISTANCE <= 7) & ~TUBE), tissue=300, blood=600)
    assert draft_scan(image, EYE).mask.sum() == pytest.approx(TUBE.sum(), rel=0.05)


def test_varied_heads_are_drafted():
    phantoms = [make_phantom(shape=(48, 48, 32), variety=0.5, seed=seed) for seed in range(8)]
    assert np.mean([dice(draft_scan(one.image, one.grid.affine).mask, one.labels) for one in phantoms]) > 0.75


def test_heavy_noise_does_not_thicken_vessels():
    mask = draft_scan(scanned(TUBE, noise=60), EYE).mask
    assert dice(mask, TUBE) > 0.85 and mask.sum() == pytest.approx(TUBE.sum(), rel=0.15)


@pytest.mark.parametrize("noise", [35, 45])
def test_saturated_vessels_in_noise_keep_their_width(noise):
    image = scanned(TUBE, tissue=100, blood=700, noise=noise).clip(max=420)
    assert dice(draft_scan(image, EYE).mask, TUBE) > 0.9


def test_all_48_layouts_give_one_mask():
    phantom = make_phantom(shape=(40, 36, 28), spacing=(0.5, 0.6, 0.8))
    expected = draft_scan(phantom.image, phantom.grid.affine).mask
    assert expected.any()
    for order, flips in product(permutations(range(3)), product([False, True], repeat=3)):
        layout = Layout(order, flips)
        affine = layout.apply_to_affine(phantom.grid.affine, phantom.grid.shape)
        assert np.array_equal(layout.undo(draft_scan(layout.apply(phantom.image), affine).mask), expected)


@pytest.mark.parametrize(
    "options", [{}, {"method": "otsu"}, {"method": "frangi"}, {"method": "otsu", "dark": True}]
)
def test_ct_filler_changes_nothing(options):
    phantom = make_phantom("ct", shape=(64, 64, 32))
    outside = axis_distance(phantom.grid.shape, direction=(0, 0, 1)) > 33
    masks = [
        draft_scan(np.where(outside, filler, phantom.image), phantom.grid.affine, **options).mask
        for filler in (-1024, -2048, -3024)
    ]
    assert masks[0].any()
    assert np.array_equal(masks[0], masks[1]) and np.array_equal(masks[0], masks[2])


@given(
    gain=st.sampled_from([1e-6, 0.01, 3, 1e6]), offset=st.integers(0, 3000), unit=st.sampled_from([1e-3, 7])
)
def test_units_of_intensity_and_length_do_not_matter(gain, offset, unit):
    image = scanned(TUBE[:24, 16:48, 16:48])
    changed = draft_scan((image + offset) * gain, np.diag([unit, unit, unit, 1])).mask
    assert dice(changed, draft_scan(image, EYE).mask) > 0.99


@given(shape=st.tuples(*[st.integers(1, 24)] * 3), noise=st.sampled_from([0, 10]), dark=st.booleans())
def test_noise_alone_holds_no_vessel(shape, noise, dark):
    assert not draft_scan(scanned(np.zeros(shape), noise=noise), EYE, dark=dark).mask.any()


def test_a_single_slice_is_drafted():
    line = TUBE[:, :, 32:33]
    assert dice(draft_scan(scanned(line), EYE).mask, line) > 0.9


def test_paths_and_images_give_one_mask(tmp_path):
    path = save(tmp_path / "scan.nii.gz", scanned(TUBE))
    expected = draft_scan(scanned(TUBE), EYE).mask
    for source in (str(path), nib.load(path), sitk.ReadImage(path)):
        assert np.array_equal(draft_scan(source).mask, expected)


@pytest.mark.parametrize("method", ["combined", "frangi", "otsu"])
def test_a_region_confines_the_mask(method):
    region = np.indices(SHAPE)[0] < 24
    mask = draft_scan(scanned(TUBE), EYE, method=method, region=region).mask
    assert dice(mask, TUBE & region) > 0.7 and not mask[~region].any()
    assert not draft_scan(scanned(TUBE), EYE, method=method, region=region & False).mask.any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "frangy"}, "Did you mean frangi"),
        ({"scales": [1, 0]}, "above 0"),
        ({"scales": [1e9]}, "wider than the scan"),
        ({"region": np.ones((2, 2, 2))}, "shape"),
    ],
)
def test_wrong_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        draft_scan(scanned(TUBE), EYE, **options)


def test_the_command_writes_masks_and_vesselness(tmp_path):
    affine = np.array([[0, -0.5, 0, 9], [0.5, 0, 0, -4], [0, 0, 0.5, 2], [0, 0, 0, 1]])
    scan = save(tmp_path / "in/a b_0000.nii.gz", scanned(TUBE), affine)
    assert (
        main(["draft", "-i", scan.parent, "-o", tmp_path / "out", "--save-vesselness", "--scales", 0.5, 1])
        == 0
    )
    expected = draft_scan(scan, scales=[0.5, 1], keep_vesselness=True)
    assert np.array_equal(load(tmp_path / "out/a b.nii.gz"), expected.mask)
    assert np.array_equal(nib.load(tmp_path / "out/a b.nii.gz").affine, affine)
    assert np.allclose(load(tmp_path / "out/vesselness/a b.nii.gz"), expected.vesselness, atol=1e-4)


def test_a_bad_case_costs_only_itself_and_an_empty_one_is_named(tmp_path, capsys):
    for case, image in {"good": scanned(TUBE), "bad": scanned(TUBE), "blank": scanned(TUBE & False)}.items():
        save(tmp_path / f"in/{case}.nii.gz", image)
    draft(str(tmp_path / "in"), str(tmp_path / "out"), save_vesselness=True)
    (tmp_path / "in/bad.nii.gz").write_bytes(b"")
    assert main(["draft", "-i", tmp_path / "in", "-o", tmp_path / "out"]) == 1
    assert sorted(path.name for path in tmp_path.glob("out/*.gz")) == ["blank.nii.gz", "good.nii.gz"]
    errors = capsys.readouterr().err
    assert "error: bad" in errors and "warning: blank: No vessel" in errors


def test_scans_and_masks_are_not_overwritten(tmp_path):
    scan = save(tmp_path / "in/a.nii.gz", scanned(TUBE))
    mask = save(tmp_path / "masks/a.nii.gz", np.ones(SHAPE, np.uint8))
    for output in (scan.parent, mask.parent):
        with pytest.raises(InputError, match="overwrite"):
            draft(scan, output, masks=mask.parent)
    assert load(mask).all() and np.array_equal(load(scan), scanned(TUBE))


def test_the_plain_methods_need_no_torch():
    code = "import sys, vesselseg.pretrained.draft; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("name", ["willis_cta.mha", "willis_mra.mha", "fistula_mr.nii.gz"])
def test_real_crops_give_a_sparse_mask(shared, name):
    assert 0.02 < draft_scan(shared / "data/small_scans" / name).mask.mean() < 0.06


def test_scattered_counts_on_a_background_of_zeros_are_no_vessels():
    mask = draft_scan(np.random.default_rng(0).poisson(0.2 + 4 * TUBE).astype(np.uint16), EYE).mask
    assert mask[DISTANCE > 5].mean() < 0.002
    assert dice(mask, TUBE) > 0.6


BALL = np.linalg.norm(np.moveaxis(np.indices(SHAPE), 0, -1) - np.array(SHAPE) // 2, axis=-1)
THIN = TUBE & (BALL < 19)


@pytest.mark.parametrize("trouble", ["masked", "hot voxel", "organ", "frame"])
def test_what_lies_around_a_vessel_does_not_become_one(trouble):
    faint = scanned(THIN, blood=170, noise=8)
    image = {
        "masked": faint * (BALL < 23),
        "hot voxel": np.where(np.roll(BALL == 0, 9, 2), 30_000, faint),
        "organ": scanned(np.maximum(THIN, (np.roll(BALL, 5, 0) < 14) / 3)),
        "frame": scanned(THIN - (BALL > 23) / 3 + 3 * np.roll(DISTANCE < 2, (26, 26), (1, 2))),
    }[trouble]
    assert dice(draft_scan(image, EYE).mask[BALL < 26], THIN[BALL < 26]) > 0.85


@pytest.mark.parametrize("width", [1, 2])
def test_smooth_noise_holds_no_vessel(width):
    noise = gaussian_filter(np.random.default_rng(1).normal(size=SHAPE), width)
    assert draft_scan(100 + 8 * noise / noise.std(), EYE).mask.mean() < 0.002


def test_a_scan_that_could_be_a_ct_gets_a_warning_until_its_modality_is_given():
    scan = scanned(TUBE, tissue=60, blood=300, noise=10)
    assert "--modality CT" in draft_scan(scan, EYE).warnings[0]
    assert not draft_scan(scan, EYE, modality="CT").warnings and not draft_scan(5 * scan, EYE).warnings
