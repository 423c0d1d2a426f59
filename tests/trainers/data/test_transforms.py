import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tubes import axis_distance

from vesselseg.planners.plan import Window
from vesselseg.preprocessing.levels import BLOOD
from vesselseg.trainers.data.transforms import Enhancement, Saturation


def test_saturation_rises_in_most_patches_and_in_others_thick_vessels_outshine_thin_ones():
    distance = axis_distance((24, 32, 32))
    thick, thin = distance <= 5, np.roll(distance <= 1, 12, 1)
    scan = torch.from_numpy(np.where(thick | thin, BLOOD, 1.0)).float()[None]
    kinds = []
    for seed in range(60):
        image = scan.clone()
        Saturation(1, 0.65).change(np.random.default_rng(seed), image)
        core, twig, tissue = (
            float(image[0, where].median()) for where in (distance < 2, thin, distance > 15)
        )
        assert core == pytest.approx(BLOOD, rel=0.15)
        kinds.append("more" if tissue > 1 else "same" if tissue == 1 else "less")
        assert twig < 0.9 * core if kinds[-1] == "less" else twig == core
    assert kinds.count("more") > 30 and kinds.count("less") > 2 and "same" in kinds


WINDOW = Window(low=-100, high=360, mean=100, std=25)


def enhanced(hounsfield, seed):
    image = ((torch.tensor(hounsfield).float() - WINDOW.mean) / WINDOW.std).expand(2, 1, 1, -1).clone()
    Enhancement({1: WINDOW}, 0.55, 1).change(np.random.default_rng(seed), image)
    return (image[:, 0, 0] * WINDOW.std + WINDOW.mean).numpy()


@given(st.integers(0, 2**32))
def test_enhancement_spares_fat_muscle_and_other_channels_and_keeps_the_order_within_the_window(seed):
    hounsfield = np.arange(-100, 361, 5)
    other, changed = enhanced(hounsfield, seed)
    assert other == pytest.approx(hounsfield, abs=1e-3)
    assert changed[hounsfield <= 40] == pytest.approx(hounsfield[hounsfield <= 40], abs=1e-3)
    assert np.diff(changed).min() >= 0 and changed.max() <= WINDOW.high + 1e-3


def test_enhancement_spans_the_portal_veins_of_many_patients():
    veins = [enhanced([180], seed)[1, 0] for seed in range(100)]
    assert 120 < min(veins) < 145 and 235 < max(veins) < 285
