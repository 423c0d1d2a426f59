import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from references import import_monai
from scipy import ndimage
from scipy.spatial.distance import cdist
from skimage.morphology import skeletonize
from vessel_shapes import AXES, blobs

from vesselseg.analysis.metrics.scores import METRICS, score_pair
from vesselseg.errors import InputError

monai = import_monai().metrics
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning:monai")

seeds = st.integers(0, 10**6)
spacings = st.sampled_from([(1.0, 1.0, 1.0), (0.5, 0.5, 0.8), (0.3, 1.1, 2.5)])


def score(reference, prediction, spacing=(1, 1, 1), **options):
    return score_pair(reference, prediction, np.diag([*spacing, 1]), classes=[1], **options)[1]


def as_batch(*masks):
    return [torch.from_numpy(mask)[None, None].float() for mask in masks]


@given(seeds, spacings)
def test_equal_to_monai(seed, spacing):
    reference, prediction = blobs(seed), blobs(seed + 1)
    pair = as_batch(prediction, reference)
    options = {"include_background": True, "spacing": spacing}
    expected = {
        "Dice": monai.compute_dice(*pair),
        "IoU": monai.compute_iou(*pair),
        "NSD": monai.compute_surface_dice(*pair, [1.0], **options),
        "ASSD_mm": monai.compute_average_surface_distance(*pair, symmetric=True, **options),
        "HD95_mm": monai.compute_hausdorff_distance(*pair, percentile=95, **options),
        "NSD_DiCo": monai.compute_surface_dice(*pair, [1.0], True, use_subvoxels=True),
        "ASD_DiCo_voxels": monai.compute_average_surface_distance(*pair, True),
    }
    for name in ("sensitivity", "precision", "specificity", "accuracy"):
        expected[name] = monai.compute_confusion_matrix_metric(name, monai.get_confusion_matrix(*pair))
    scores = score(reference, prediction, spacing)
    assert {name: scores[name] for name in expected} == pytest.approx(
        {name: value.item() for name, value in expected.items()}, rel=1e-4
    )


@given(seeds, spacings)
def test_equal_to_the_plain_formulas(seed, spacing):
    masks = reference, prediction = blobs(seed, (9, 10, 11)), blobs(seed + 1, (9, 10, 11))
    scores = score(reference, prediction, spacing)
    distances = cdist(*(np.argwhere(mask) * spacing for mask in masks))
    assert scores["AHD_mm"] == pytest.approx((distances.min(0).mean() + distances.min(1).mean()) / 2)
    true, found = (ndimage.label(mask, np.ones((3, 3, 3)))[1] for mask in masks)
    assert (scores["pieces_ref"], scores["piece_error"]) == (true, abs(true - found))
    lines = [skeletonize(mask) for mask in masks]
    if all(line.any() for line in lines):
        covered, inside = prediction[lines[0]].mean(), reference[lines[1]].mean()
        assert scores["clDice"] * (covered + inside) == pytest.approx(2 * covered * inside)


def test_turning_the_scan_changes_nothing():
    affine = np.eye(4)
    affine[:3, :3] = (AXES["oblique"] / np.linalg.norm(AXES["oblique"], axis=0)).astype(np.float32)
    assert score_pair(blobs(1), blobs(2), affine)[1] == pytest.approx(score(blobs(1), blobs(2)))


def test_a_tube_that_scikit_image_erases_still_has_a_cldice():
    tube = np.zeros((8, 8, 30), bool)
    tube[2:6, 2:6] = True
    assert not skeletonize(tube).any()
    assert score(tube, tube)["clDice"] == 1


def test_one_empty_mask_is_the_worst_and_two_are_undefined():
    empty, full = np.zeros((3, 4, 12), bool), np.ones((3, 4, 12), bool)
    for pair in ((empty, full), (full, empty)):
        scores = score(*pair, (2, 2, 2))
        assert [scores[name] for name in ("Dice", "NSD", "clDice", "NSD_DiCo")] == [0] * 4
        assert [scores[name] for name in ("ASSD_mm", "HD95_mm", "AHD_mm")] == [26] * 3
        assert scores["ASD_DiCo_voxels"] == 13
    assert all(math.isnan(score(empty, empty)[name]) for name in METRICS)


def test_ignored_voxels_count_for_nothing():
    reference, prediction = blobs(1), blobs(2)
    ignored = np.zeros_like(reference)
    ignored[8:] = True
    assert score(reference, prediction, ignored=ignored) == pytest.approx(
        score(reference[:8], prediction[:8])
    )


def test_classes_are_scored_apart():
    reference, prediction = blobs(1) * np.uint8(3), blobs(2) * np.uint8(3)
    reference[:5], prediction[:4] = 40, 40
    scores = score_pair(reference, prediction, np.eye(4))
    assert scores == {value: score(reference == value, prediction == value) for value in (3, 40)}


def test_the_default_tolerance_suits_microscopy():
    reference = np.zeros((40, 8, 8), bool)
    reference[:5] = True
    microns = (0.001, 0.001, 0.005)
    assert score(reference, reference[::-1], microns)["NSD"] == 0
    assert score(reference, reference[::-1], microns, tolerance_mm=1)["NSD"] == 1


def test_unlike_shapes_are_refused():
    with pytest.raises(InputError, match="one shape"):
        score(np.ones((3, 3, 3)), np.ones((3, 3, 4)))
