import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from skimage import filters
from tubes import axis_distance

from vesselseg.classical.frangi import frangi
from vesselseg.classical.gaussian import smooth
from vesselseg.classical.hessian import eigenvalues
from vesselseg.classical.levels import otsu
from vesselseg.phantoms.generator import make_phantom

UNIT = (1, 1, 1)
PERFECT = 1 - np.exp(-2)  # Frangi's first factor for a round cross-section


@given(st.lists(st.integers(-20, 20), min_size=6, max_size=6))
def test_eigenvalues_match_lapack(entries):
    zz, yy, xx, zy, zx, yx = entries
    expected = np.linalg.eigvalsh([[zz, zy, zx], [zy, yy, yx], [zx, yx, xx]])
    assert np.ravel(eigenvalues(*np.float32(entries)[:, None])) == pytest.approx(expected, abs=0.02)


def test_smoothing_matches_scipy():
    volume = np.random.default_rng(0).random((30, 7, 45), np.float32)
    expected = gaussian_filter(volume, (1, 3, 0.7), mode="nearest")
    assert smooth(volume, (1, 3, 0.7)) == pytest.approx(expected, abs=1e-3)


def test_otsu_matches_scikit_image():
    image = make_phantom(shape=(32, 32, 32)).image
    assert otsu(image.ravel()) == filters.threshold_otsu(image)


@pytest.mark.parametrize("spacing", [(0.5, 0.5, 0.5), (1.0, 0.4, 0.6)])
@pytest.mark.parametrize("direction", [(1, 0, 0), (0, 1, 0), (1, 2, 2)])
@pytest.mark.parametrize("width", [1.2, 2.5])
def test_a_gaussian_tube_gives_the_analytic_value(spacing, direction, width):
    # At the scale of its width, both curvatures of the profile are a quarter of its height.
    tube = 100 * np.exp(-0.5 * (axis_distance((49, 49, 49), spacing, direction) / width) ** 2)
    expected = PERFECT * (1 - np.exp(-0.5 * (25 * 2**0.5 / 25) ** 2))
    assert frangi(tube, spacing, [width], gamma=25)[24, 24, 24] == pytest.approx(expected, rel=0.1)


def test_a_cylinder_answers_most_at_its_own_scale():
    cylinder = axis_distance((9, 81, 81)) <= 4 * 2**0.5
    answers = [frangi(cylinder, UNIT, [scale], gamma=0.5)[4, 40, 40] for scale in (1, 2, 4, 8)]
    assert np.argmax(answers) == 2
    assert frangi(cylinder, UNIT, [1, 2, 4, 8], gamma=0.5)[4, 40, 40] == max(answers)


def test_plates_balls_and_dark_tubes_are_no_vessels():
    z, y, x = np.indices((33, 33, 33)) - 16

    def at_centre(squared_distance, sign=1):
        return frangi(sign * np.exp(-squared_distance / 8), UNIT, [1, 2], gamma=0.02)[16, 16, 16]

    assert at_centre(y**2 + x**2) == pytest.approx(PERFECT, abs=0.01)
    assert at_centre(z**2 + y**2 + x**2) == pytest.approx(PERFECT * np.exp(-2), abs=0.01)
    assert at_centre(x**2) == at_centre(y**2 + x**2, sign=-1) == 0


def test_a_sheet_that_leaves_the_scan_at_a_slant_is_no_tube_there():
    z, _, x = np.indices((40, 9, 80))
    sheet = np.exp(-((x - 20 - z) ** 2) / 16)
    assert frangi(sheet, UNIT, [1, 2, 4], gamma=0.25).max() < 0.1


@pytest.mark.parametrize("scale", [1.5, 3])
def test_vesselness_matches_scikit_image(scale):
    image = make_phantom(shape=(48, 48, 48), spacing=UNIT).image.astype(np.float32)
    # scikit-image does not multiply the Hessian by the scale squared.
    expected = filters.frangi(image, [scale], gamma=60 / scale**2, black_ridges=False, mode="nearest")
    inner = (slice(6, -6),) * 3
    ours, expected = frangi(image, UNIT, [scale], gamma=60)[inner], expected[inner]
    assert np.corrcoef(ours.ravel(), expected.ravel())[0, 1] > 0.97
    assert ours.sum() == pytest.approx(expected.sum(), rel=0.1)


def test_blocks_and_threads_leave_no_seams():
    tube = (axis_distance((70, 130, 270)) <= 3).astype(np.uint8)
    result = frangi(tube, UNIT, [1, 2, 4], gamma=0.25, workers=3)
    assert result == pytest.approx(np.broadcast_to(result[0], result.shape), abs=1e-3)
    assert np.array_equal(result, frangi(tube, UNIT, [1, 2, 4], gamma=0.25, workers=1))
