import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vesselseg import InputError
from vesselseg.geometry.orientation import Layout
from vesselseg.io.scans import as_scan
from vesselseg.planners.plan import PerScan, Preprocessing, Window
from vesselseg.preprocessing.prepare import prepare

layouts = st.builds(Layout, st.permutations(range(3)).map(tuple), st.tuples(*[st.booleans()] * 3))
UNCHANGED = Window(low=-1000, high=1000, mean=0, std=1)


def prepared(voxels, affine, normalization=UNCHANGED):
    settings = Preprocessing(spacing_mm=(1, 1, 1), tolerance=(1.25,) * 3, normalization=[normalization])
    return prepare([as_scan(voxels, affine)], "case", settings)


@given(layouts, st.tuples(*[st.floats(0.4, 3)] * 3), st.tuples(*[st.integers(16, 24)] * 3))
def test_a_ramp_comes_back_on_its_grid_and_looks_the_same_in_every_layout(layout, spacing, shape):
    ramp = np.tensordot([0.1, 0.2, -0.3], np.indices(shape), 1).astype(np.float32)
    affine = np.diag([*spacing, 1])
    stored = prepared(layout.apply(ramp), layout.apply_to_affine(affine, shape))
    assert np.array_equal(stored.volume, prepared(ramp, affine).volume)
    back = stored.layout.undo(np.concatenate(list(stored.restore([stored.volume.astype(np.float32)])), 1))[0]
    inner = (slice(5, -5),) * 3
    np.testing.assert_allclose(back[inner], layout.apply(ramp)[inner], atol=0.06)


def test_only_axes_out_of_tolerance_are_resampled():
    assert prepared(np.zeros((10, 20, 30)), np.diag([1.2, 0.85, 2, 1])).volume.shape == (1, 60, 20, 10)


@pytest.mark.parametrize("step", [10, 0.1, 0.001])
def test_a_spacing_ten_times_off_is_refused_with_both(step):
    with pytest.raises(InputError, match=f"{step:g} × {step:g} × {step:g} mm, too far from the 1 × 1 × 1 mm"):
        prepared(np.zeros((9, 9, 9)), np.diag([step, step, step, 1]))


def test_thick_slices_are_no_wrong_unit():
    assert prepared(np.zeros((9, 9, 4)), np.diag([1, 1, 8.5, 1])).volume.shape == (1, 34, 9, 9)


def test_a_scans_own_scale_ignores_gain_offset_and_a_hot_voxel():
    voxels = np.random.default_rng(0).normal(size=(40, 40, 40))
    changed = 300 * voxels + 5000
    changed[0, 0, 0] = 1e30
    plain, scaled = (prepared(one, np.eye(4), PerScan()).volume for one in (voxels, changed))
    assert np.isfinite(scaled).all()
    np.testing.assert_allclose(scaled[:, 1:], plain[:, 1:], atol=0.02)


def test_nan_is_left_out_of_the_scale_and_filled_as_background():
    voxels = np.random.default_rng(0).normal(100, 10, size=(40, 40, 40))
    voxels[20:] = np.nan
    volume = prepared(voxels, np.eye(4), PerScan()).volume[0].astype(float)
    assert (volume[..., :20].mean(), volume[..., :20].std()) == pytest.approx((0, 1), abs=0.02)
    assert (volume[..., 20:] == volume.min()).all()


@pytest.mark.parametrize(("low", "high", "warned"), [(0, 2000, True), (-1, 1, True), (-90, 400, False)])
def test_ct_that_is_not_in_hounsfield_units_gets_a_warning(low, high, warned):
    doubts = prepared(np.linspace(low, high, 729).reshape(9, 9, 9), np.eye(4)).doubts
    assert (f"from {low} to {high}" in "".join(doubts)) == warned


def test_scaling_by_range_ignores_the_unit_and_how_much_of_a_scan_is_vessel():
    sparse, crowded = np.full((2, 20, 20, 20), 10.0)
    sparse[:1], crowded[:8] = 110, 110
    for scan in (sparse, 7 * crowded - 50):
        volume = prepared(scan, np.eye(4), PerScan(method="per_scan_range")).volume
        np.testing.assert_allclose(np.unique(volume), [-0.8, 4.2], atol=0.005)
    assert np.isfinite(prepared(np.ones((9, 9, 9)), np.eye(4), PerScan(method="per_scan_range")).volume).all()


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", ">i2"])
def test_small_integers_are_normalised_as_floats_are(dtype):
    limits = np.iinfo(np.dtype(dtype))
    voxels = np.random.default_rng(0).integers(limits.min, limits.max + 1, (9, 10, 11))
    voxels.flat[:2] = limits.min, limits.max
    integers, floats = (prepared(voxels.astype(kind), np.eye(4), PerScan()).volume for kind in (dtype, "f4"))
    np.testing.assert_allclose(integers, floats, atol=0.002)


@given(st.integers(0, 2), st.integers(1, 5))
def test_a_slice_twice_as_thick_counts_if_either_half_is_vessel(axis, planes_per_slab):
    spacing = np.where(np.arange(3) == axis, 2, 1)
    settings = Preprocessing(
        spacing_mm=(1, 1, 1), tolerance=(1.25,) * 3, normalization=[UNCHANGED], half_filled_slices=True
    )
    stored = prepare([as_scan(np.zeros((6, 6, 6)), np.diag([*spacing, 1]))], "case", settings)
    logits = np.random.default_rng(0).normal(size=stored.volume.shape).astype(np.float32)
    slabs = np.split(logits, range(planes_per_slab, logits.shape[1], planes_per_slab), 1)
    halves = np.moveaxis(logits, 3 - axis, 0)
    expected = np.moveaxis(np.maximum(halves[::2], halves[1::2]), 0, 3 - axis)
    np.testing.assert_allclose(np.concatenate(list(stored.restore(slabs)), 1), expected, atol=1e-6)
