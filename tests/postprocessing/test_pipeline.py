import numpy as np
import pytest

from vesselseg.errors import InputError
from vesselseg.geometry.grid import Grid
from vesselseg.postprocessing import pipeline
from vesselseg.postprocessing.pipeline import Postprocessing, for_ensemble
from vesselseg.postprocessing.segmentation import ProbabilityMap
from vesselseg.postprocessing.steps import GapRepair
from vesselseg.preprocessing.targets import IGNORED
from vesselseg.trainers.engine.calibration import Reference, calibrate

WHOLE = (slice(None),) * 3


def tube(value=250):
    confidence = np.zeros((40, 40, 60), np.uint8)
    confidence[9:12, 9:12, 5:55] = value
    return confidence


def map_of(confidence, classes=None):
    return ProbabilityMap(confidence, classes, Grid(confidence.shape, np.diag([0.5, 0.5, 0.5, 1])))


def postprocess(probabilities, settings):
    found = pipeline.postprocess(probabilities, settings)
    return found.class_indices(), found.bridges


def test_small_pieces_are_measured_in_cubic_millimetres():
    confidence = tube()
    confidence[30:32, 30:32, 30:32] = 250  # 1 mm³
    kept, dropped = (
        postprocess(map_of(confidence), Postprocessing(min_piece_mm3=size))[0] for size in (1, 1.1)
    )
    assert (kept.sum(), dropped.sum()) == (458, 450)


def test_hysteresis_keeps_faint_voxels_only_where_they_join_sure_ones():
    confidence = tube(100)
    confidence[10, 10, 6], confidence[30:33, 30:33, 5:55] = 250, 100
    mask, _ = postprocess(map_of(confidence), Postprocessing(threshold=0.3, seed_threshold=0.9))
    assert np.array_equal(mask, tube(1))


@pytest.mark.parametrize("sure", [250, 200])
def test_a_piece_goes_if_it_is_far_more_doubtful_than_the_surest_however_large_it_is(sure):
    vessels = tube(sure) + np.roll(tube(sure - 15), 6, 0)
    confidence = vessels.copy()
    confidence[30:32, 5:35, 0:25], confidence[30, 20, 20] = sure - 40, 255
    settings = Postprocessing(max_confidence_drop=0.08, min_piece_mm3=5, min_cut_piece_mm3=1)
    assert np.array_equal(postprocess(map_of(confidence), settings)[0], vessels > 0)
    assert not postprocess(map_of(0 * confidence), settings)[0].any()


def test_a_short_stretch_of_one_class_within_a_vessel_is_no_small_piece():
    classes = np.ones((40, 40, 60), np.uint8)
    classes[..., 30] = 2
    mask, _ = postprocess(map_of(tube(), classes), Postprocessing(min_piece_mm3=10))
    assert np.bincount(mask.ravel())[1:].tolist() == [441, 9]


def test_a_bridge_saves_a_fragment_from_the_piece_filter():
    confidence = tube()
    confidence[9:12, 9:12, 42:44] = 70
    repair = GapRepair(max_gap_mm=3, min_probability=0.1)
    mask, bridges = postprocess(map_of(confidence), Postprocessing(gap_repair=repair, min_piece_mm3=20))
    assert len(bridges) == 1
    assert mask[10, 10, 5:55].all()


def test_an_ensemble_takes_the_median_threshold_and_the_milder_steps():
    repair = GapRepair(max_gap_mm=3, min_probability=0.1)
    eager = Postprocessing(threshold=0.25, seed_threshold=0.9, gap_repair=repair, min_piece_mm3=9)
    assert for_ensemble([eager]) == for_ensemble([eager, eager, Postprocessing()]) == eager
    assert for_ensemble([eager, Postprocessing(min_piece_mm3=2)]) == Postprocessing(
        threshold=0.375, min_piece_mm3=2
    )


def test_calibration_keeps_the_step_that_it_starts_with_unless_that_costs_a_vessel():
    start, faint = Postprocessing(max_confidence_drop=0.08), np.roll(tube(180), 20, 0)
    assert calibrate([Reference(map_of(tube()), tube(1), WHOLE)], start) == start
    labels = (tube() + faint > 0).view(np.uint8)
    assert calibrate([Reference(map_of(tube() + faint), labels, WHOLE)], start) == Postprocessing()
    assert calibrate([], start) == Postprocessing()


def test_calibration_leaves_a_perfect_prediction_alone():
    assert calibrate([Reference(map_of(tube()), tube(1), WHOLE)]) == Postprocessing()


def test_calibration_undoes_a_halo_and_specks():
    confidence = np.zeros((40, 40, 60), np.uint8)
    confidence[8:13, 8:13, 4:56] = 190
    confidence = np.maximum(confidence, tube())
    confidence[30, 2:40:4, 2:60:4] = 250
    chosen = calibrate([Reference(map_of(confidence), tube(1), WHOLE)])
    assert np.array_equal(postprocess(map_of(confidence), chosen)[0], tube(1))


def test_calibration_scores_no_voxel_that_is_ignored_or_outside_its_box():
    confidence, codes = tube(), tube(1)
    confidence[20, 2:40:4, 2:60:4] = 250
    codes[34:37, 9:12, 5:55], confidence[33:38, 8:13, 4:56], confidence[34:37, 9:12, 5:55] = 1, 190, 250
    codes[18:23] = IGNORED
    box = (slice(0, 30), slice(None), slice(None))
    assert calibrate([Reference(map_of(confidence), codes, box)]) == Postprocessing()


def three_tubes():
    """Of 450, 270 and 90 voxels."""
    confidence = tube()
    confidence[19:22, 9:12, 5:35] = confidence[29:32, 9:12, 5:15] = 250
    return confidence


@pytest.mark.parametrize(
    ("settings", "voxels"),
    [
        ({"keep_largest": 1}, 450),
        ({"keep_largest": 2}, 720),
        ({"keep_largest": 9}, 810),
        ({"seed_points": [(15, 5, 4)]}, 90),
        ({"seed_points": [(15, 7, 4), (5, 5, 20)]}, 540),
        ({"largest_trees": 1}, 720),
    ],
)
def test_pieces_are_kept_by_size_or_by_place(settings, voxels):
    assert postprocess(map_of(three_tubes()), Postprocessing(**settings))[0].sum() == voxels


def test_a_piece_that_leaves_the_scan_may_belong_to_the_largest_tree():
    assert postprocess(map_of(three_tubes()[..., 10:]), Postprocessing(largest_trees=1))[0].sum() == 675


def test_a_small_piece_that_the_edge_cuts_off_stays():
    settings = Postprocessing(min_piece_mm3=20, min_cut_piece_mm3=2)
    assert postprocess(map_of(three_tubes()), settings)[0].sum() == 720
    assert postprocess(map_of(three_tubes()[..., 5:]), settings)[0].sum() == 810


def test_a_seed_point_far_from_any_vessel_is_named():
    with pytest.raises(InputError, match="seed point 19 19 29"):
        postprocess(map_of(three_tubes()), Postprocessing(seed_points=[(19, 19, 29)]))


def test_an_ensemble_of_equals_loses_no_setting():
    repair = GapRepair(max_gap_mm=3, min_probability=0.1)
    settings = dict(
        zip(Postprocessing.model_fields, [0.3, 0.9, 0.08, repair, 2, 0.5, 1, [(1, 2, 3)], 4], strict=True)
    )
    assert for_ensemble([Postprocessing(**settings)] * 2) == Postprocessing(**settings)


@pytest.mark.parametrize("among_others", [True, False])
def test_calibration_keeps_the_largest_tree_only_where_scans_hold_others(among_others):
    confidence, codes = tube(), tube(1)
    confidence[5:16, 5:16, 5:55], codes[5:16, 5:16, 5:55], confidence[29:33, 9:13, 5:55] = 250, 1, 250
    chosen = calibrate([Reference(map_of(confidence), codes, WHOLE)], one_tree_among_others=among_others)
    assert chosen.largest_trees == (1 if among_others else None)


@pytest.mark.parametrize(("gain", "kept"), [(0.01, 0.08), (0.1, None)])
def test_a_small_gain_does_not_undo_the_step_that_calibration_starts_with(monkeypatch, gain, kept):
    monkeypatch.setattr(Reference, "score", lambda _, tried: 0.8 + gain * (tried.max_confidence_drop is None))
    chosen = calibrate([Reference(map_of(tube()), tube(1), WHOLE)], Postprocessing(max_confidence_drop=0.08))
    assert chosen.max_confidence_drop == kept
