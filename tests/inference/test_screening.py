from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage
from small_runs import dice

import vesselseg
from vesselseg.inference.screening import NO_VESSEL
from vesselseg.networks.screen import Screen, cell_features
from vesselseg.phantoms.generator import make_phantom
from vesselseg.trainers.engine import fold

HEAD = make_phantom(shape=(96, 90, 61), seed=21)


@pytest.fixture(scope="module")
def model(trained):
    return vesselseg.load_model(trained.result.folder, device="cpu", precision="fp32")


def changed(model, **changes):
    return replace(model, predictor=replace(model.predictor, **changes))


def with_weak_vessels(kind):
    """The head, with the vessels of one half fainter, darker than tissue, or narrowed."""
    image, vessels = HEAD.image.astype(np.float32), HEAD.labels > 0
    tissue = np.median(image[ndimage.binary_dilation(vessels, iterations=4) & ~vessels])
    weakened = ndimage.binary_dilation(vessels)
    if kind == "narrowed":
        weakened &= ~ndimage.binary_erosion(vessels)
    weakened[48:] = False
    gain = {"plain": 1, "faint": 0.45, "dark": -0.3, "narrowed": 0.2}[kind]
    return np.where(weakened, tissue + gain * (image - tissue), image)


@pytest.mark.parametrize("kind", ["plain", "faint", "dark", "narrowed"])
def test_skipping_leaves_the_mask_as_it_is(model, kind):
    scan = np.pad(with_weak_vessels(kind), [(40, 3), (0, 0), (0, 30)])
    quick, full = (one.predict(scan, HEAD.grid.affine).mask for one in (model, changed(model, screens=())))
    assert full.sum() > 500 and dice(quick, full) >= 0.995


def test_most_of_a_head_is_skipped_in_tiles_too(model):
    volume = model.prepare([vesselseg.io.scans.as_scan(HEAD.image, HEAD.grid.affine)], "").volume
    full, quick, tiled = (
        np.concatenate(list(changed(model, **changes).predictor.logits(volume)), 1)
        for changes in ({"screens": ()}, {}, {"memory_share": 0.01})
    )
    for logits in (quick, tiled):
        assert (logits == NO_VESSEL).mean() > 0.6 and dice(logits > 0, full > 0) > 0.99


def test_a_screen_that_passes_nothing_skips_nothing(model):
    blind = changed(model, screens=[lambda features: -torch.ones_like(features)])
    masks = [one.predict(HEAD.image, HEAD.grid.affine).mask for one in (blind, changed(model, screens=()))]
    assert masks[0].any() and np.array_equal(*masks)


def test_cell_features_are_the_compressed_extremes_and_mean():
    scans = torch.zeros(1, 1, 5, 4, 4)
    scans[0, 0, 1, 2, 3], scans[0, 0, 4] = 8, -3
    first, second = cell_features(scans)[0].flatten(1).T
    assert first.tolist() == pytest.approx([8 / 3, 0.125 / 1.125**0.5, 0]) and second.tolist() == [-1.5] * 3


def test_a_screen_judges_a_thin_patch_like_a_scan_that_goes_on_alike():
    screen, plane = Screen(1).eval(), torch.randn(1, 3, 1, 5, 5)
    torch.testing.assert_close(screen(plane), screen(plane.repeat(1, 1, 7, 1, 1))[:, :, 3:4])


def test_a_screen_that_misses_the_labelled_vessels_is_not_kept(trained, tmp_path, monkeypatch):
    [screen] = vesselseg.load_model(trained.result.folder, device="cpu").predictor.screens
    for weight in screen.score.parameters():
        weight.data.neg_()
    monkeypatch.setattr(fold, "fit_screen", lambda *_: screen)
    [run] = trained.train("all", name="blind", steps=1, settings={"calibrate": False})
    folder = run.folder.parent.rename(tmp_path / "blind")
    assert not vesselseg.load_model(folder, device="cpu").predictor.screens
