import numpy as np
import pytest
import torch
from tubes import axis_distance

from vesselseg.preprocessing.levels import BLOOD
from vesselseg.trainers.data.transforms import Saturation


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
