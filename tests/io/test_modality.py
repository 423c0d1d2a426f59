import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vesselseg.io.modality import guess_modality, is_ct
from vesselseg.io.scans import read_scan

NOISE = np.random.default_rng(0).normal(size=(40, 40, 40))


def with_slab(voxels, value, share):
    voxels = voxels.copy()
    voxels.reshape(-1)[: round(share * voxels.size)] = value
    return voxels


@pytest.mark.parametrize("filler", [-1000, -1024, -2048, -3024])
@pytest.mark.parametrize("air", [0.005, 0.3, 0.95])
def test_ct_with_little_or_much_air(filler, air):
    assert guess_modality(with_slab(40 + 30 * NOISE, filler, air)) == "CT"


def test_what_only_resembles_ct():
    assert guess_modality(500 * NOISE) is None  # a subtraction image
    assert guess_modality(with_slab(np.abs(60 * NOISE), -1000, 0.0001)) == "intensity"  # a few outliers
    assert guess_modality(NOISE) == "intensity"


@pytest.mark.parametrize("tissue", [45, 110])
@pytest.mark.parametrize("fat", [0.1, 0.5])
@pytest.mark.parametrize("noise", [15, 25])
def test_ct_with_fat_but_no_air(tissue, fat, noise):
    assert guess_modality(with_slab(np.full(NOISE.shape, float(tissue)), -95, fat) + noise * NOISE) == "CT"


@given(st.floats(0, 300), st.floats(5, 150), st.floats(0, 0.9))
def test_noise_around_tissue_and_an_empty_background_is_not_fat(tissue, noise, background):
    assert (
        guess_modality(with_slab(np.full(NOISE.shape, float(tissue)), 0, background) + noise * NOISE) != "CT"
    )


@given(st.floats(50, 300), st.floats(1, 12), st.floats(0.1, 0.9))
def test_the_air_of_a_standardised_mr_is_not_fat(tissue, noise, air):
    mr = np.hypot(with_slab(tissue * (1 + 0.2 * NOISE[::-1]), 0, air) + noise * NOISE, noise * NOISE.T)
    assert guess_modality((mr - mr.mean()) / mr.std()) == "intensity"
    assert guess_modality(mr - 90) != "CT"


def test_real_scans(shared):
    names = {
        "data/small_scans/willis_cta.mha": "CT",
        "formats/slicerio/CTChest4.nrrd": "CT",
        "formats/dcm_qa_ct/phantom_gantry_tilt.nii.gz": "CT",
        "data/small_scans/willis_mra.mha": "intensity",
        "data/small_scans/fistula_mr.nii.gz": "intensity",
    }
    assert {name: guess_modality(read_scan(shared / name).voxels) for name in names} == names


def test_which_channels_are_ct():
    assert all(
        map(
            is_ct,
            ["CT", "CTA", "ct", "CT angio", "CCTA", "headCT", "CTPA", "non-contrast CT", "ct_1", " ＣＴ."],
        )
    )
    assert not any(
        map(is_ct, ["MRA", "OCT", "OCTA", "SPECT", "lectin", "micro-CT", "microCT", "CBCT", "intensity"])
    )


def test_a_real_ct_without_its_air(shared):
    voxels = read_scan(shared / "formats/slicerio/CTChest4.nrrd").voxels
    body = voxels[voxels > -200]
    assert guess_modality(body) == "CT"
