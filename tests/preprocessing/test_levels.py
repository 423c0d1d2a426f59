import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from tubes import axis_distance, scanned

from vesselseg.preprocessing.levels import BLOOD, find_levels

SHAPE, CUBIC = (64, 64, 64), (1, 1, 1)
DISTANCE = np.min([np.roll(axis_distance(SHAPE, direction=(8, 1, 0)), step, 2) for step in (-18, 0, 18)], 0)
TUBES = DISTANCE <= 3
SCAN = scanned(TUBES, tissue=100, blood=400, noise=5)


def normalized(scan, **options):
    return np.concatenate(list(find_levels(scan, CUBIC, **options).normalized(scan)))


@given(
    margins=st.tuples(*[st.integers(0, 30)] * 3), kept=st.integers(24, 64), hot=st.sampled_from([100, 1e6])
)
def test_levels_hold_under_cropping_padding_and_a_hot_voxel(margins, kept, hot):
    scan = np.pad(SCAN[:kept], [(margin, 0) for margin in margins])
    scan[-5, -5, -5] = hot
    levels = find_levels(scan, CUBIC)
    assert (levels.tissue, levels.blood) == pytest.approx((100, 400), abs=15)


def test_dark_vessels_come_out_bright():
    values = normalized(1000 - SCAN, dark_vessels=True)
    assert (np.median(values[DISTANCE < 2]), np.median(values)) == pytest.approx((BLOOD, 0), abs=0.2)


def test_shading_is_evened_out():
    values = normalized(SCAN * np.exp(np.linspace(-0.3, 0.3, 64, dtype=np.float32))[:, None, None])
    ends = [np.median(values[part][DISTANCE[part] < 2]) for part in (np.s_[:12], np.s_[-12:])]
    assert ends == pytest.approx([BLOOD, BLOOD], rel=0.1)


def test_a_coil_that_is_brighter_towards_both_ends_is_evened_out():
    long = np.concatenate([SCAN, SCAN[::-1], SCAN])
    values = normalized(long * (1 + 0.5 * np.linspace(-1, 1, 192, dtype=np.float32) ** 2)[:, None, None])
    cores = np.concatenate([DISTANCE, DISTANCE[::-1], DISTANCE]) < 2
    parts = [np.median(values[at : at + 24][cores[at : at + 24]]) for at in (0, 84, 168)]
    assert parts == pytest.approx([BLOOD] * 3, rel=0.08)


@given(gain=st.sampled_from([1e-6, 0.5, 1e6]), offset=st.integers(-3000, 3000))
def test_gain_and_offset_do_not_matter(gain, offset):
    np.testing.assert_allclose(normalized(gain * (SCAN[:24] + offset)), normalized(SCAN[:24]), atol=0.03)


@given(shape=st.tuples(*[st.integers(1, 12)] * 3), values=st.sampled_from([1, 2, 200]), dark=st.booleans())
def test_any_small_or_flat_scan_gets_finite_values(shape, values, dark):
    scan = np.random.default_rng(0).integers(values, size=shape).astype(np.uint8)
    assert np.isfinite(normalized(scan, dark_vessels=dark)).all()


@pytest.mark.parametrize("radius", [12, 16, 20])
def test_the_tissue_around_a_wide_vessel_with_bright_specks_is_found(radius):
    vessel = axis_distance((96, 96, 96), direction=(8, 1, 0)) <= radius
    scan = scanned(vessel, tissue=100, blood=400, noise=5)
    specks = ndimage.gaussian_filter(np.random.default_rng(0).standard_normal(scan.shape), 1.5)
    values = normalized(scan + vessel * 40 * specks / specks.std())
    assert np.median(values[~vessel]) == pytest.approx(0, abs=0.3)
    assert np.median(values[vessel]) == pytest.approx(BLOOD, abs=1.2)


@given(margin=st.integers(0, 20), radius=st.integers(18, 30))
def test_air_around_a_small_body_is_not_taken_for_the_tissue_of_its_faint_vessels(margin, radius):
    body = np.linalg.norm(np.indices(SHAPE).T - 32, axis=-1) < radius
    scan = np.pad(scanned(TUBES, tissue=100, blood=170, noise=3) * body, margin)
    assert find_levels(scan, CUBIC).tissue == pytest.approx(100, abs=10)
