import numpy as np
import pytest
from safetensors.torch import load_file
from scipy.ndimage import binary_dilation

from vesselseg.inference.model_file import read_card
from vesselseg.io.model_paths import BUILT_IN_MODEL
from vesselseg.phantoms.randomized.patches import PatchSource
from vesselseg.pretrained import recipe

SHAPE = (24, 40, 40)


def test_a_patch_depends_on_its_seed_and_number_alone():
    used = PatchSource(3)
    used.patch(1000, SHAPE)
    assert np.array_equal(used.patch(7, SHAPE)[0], PatchSource(3).patch(7, SHAPE)[0])
    assert not np.array_equal(used.patch(7, SHAPE)[0], PatchSource(4).patch(7, SHAPE)[0])


def test_labels_lie_on_what_is_bright_from_empty_patches_to_crowded_ones():
    source = PatchSource(0)
    patches = [source.patch(index, SHAPE) for index in range(80)]
    assert all(np.isfinite(image).all() for image, _ in patches)
    shares = [np.mean(label > 0) for _, label in patches]
    assert min(shares) == 0 and max(shares) > 0.25
    brighter = [
        image[label > 0].mean() > image[binary_dilation(label, iterations=3) & (label == 0)].mean()
        for image, label in patches
        if np.count_nonzero(label) > 100
    ]
    assert np.mean(brighter) > 0.9


def test_the_recipe_resumes_to_the_same_weights_of_the_shipped_network(tmp_path, monkeypatch):
    whole = recipe.pretrain(tmp_path / "whole", steps=2)
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr("vesselseg.trainers.engine.loop.agreed", lambda seconds, _: (seconds, True))
        recipe.pretrain(tmp_path / "stopped", steps=2)
    resumed = load_file(recipe.pretrain(tmp_path / "stopped", steps=2))
    assert all(value.equal(resumed[name]) for name, value in load_file(whole).items())
    shipped = read_card(BUILT_IN_MODEL)
    assert shipped.network == read_card(whole).network
    assert shipped.training == {"steps": recipe.STEPS, "seed": 0}
    assert BUILT_IN_MODEL.stat().st_size < 6e6
