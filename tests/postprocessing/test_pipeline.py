import numpy as np

from vesselseg.postprocessing.pipeline import Evidence, GapRepair, Postprocessing, for_ensemble, postprocess
from vesselseg.preprocessing.targets import IGNORED
from vesselseg.trainers.engine.calibration import Reference, calibrate

WHOLE = (slice(None),) * 3


def tube(value=250):
    confidence = np.zeros((40, 40, 60), np.uint8)
    confidence[9:12, 9:12, 5:55] = value
    return confidence


def evidence_of(confidence, classes=None):
    return Evidence(confidence, classes, (0.5, 0.5, 0.5))


def test_small_pieces_are_measured_in_cubic_millimetres():
    confidence = tube()
    confidence[30:32, 30:32, 30:32] = 250  # 1 mm³
    kept, dropped = (
        postprocess(evidence_of(confidence), Postprocessing(min_piece_mm3=size))[0] for size in (1, 1.1)
    )
    assert (kept.sum(), dropped.sum()) == (458, 450)


def test_hysteresis_keeps_faint_voxels_only_where_they_join_sure_ones():
    confidence = tube(100)
    confidence[10, 10, 6], confidence[30:33, 30:33, 5:55] = 250, 100
    mask, _ = postprocess(evidence_of(confidence), Postprocessing(threshold=0.3, seed_threshold=0.9))
    assert np.array_equal(mask, tube(1))


def test_a_short_stretch_of_one_class_within_a_vessel_is_no_small_piece():
    classes = np.ones((40, 40, 60), np.uint8)
    classes[..., 30] = 2
    mask, _ = postprocess(evidence_of(tube(), classes), Postprocessing(min_piece_mm3=10))
    assert np.bincount(mask.ravel())[1:].tolist() == [441, 9]


def test_a_bridge_saves_a_fragment_from_the_piece_filter():
    confidence = tube()
    confidence[9:12, 9:12, 42:44] = 70
    repair = GapRepair(max_gap_mm=3, min_probability=0.1)
    mask, bridges = postprocess(evidence_of(confidence), Postprocessing(gap_repair=repair, min_piece_mm3=20))
    assert len(bridges) == 1
    assert mask[10, 10, 5:55].all()


def test_an_ensemble_takes_the_median_threshold_and_the_milder_steps():
    repair = GapRepair(max_gap_mm=3, min_probability=0.1)
    eager = Postprocessing(threshold=0.25, seed_threshold=0.9, gap_repair=repair, min_piece_mm3=9)
    assert for_ensemble([eager]) == for_ensemble([eager, eager, Postprocessing()]) == eager
    assert for_ensemble([eager, Postprocessing(min_piece_mm3=2)]) == Postprocessing(
        threshold=0.375, min_piece_mm3=2
    )


def test_calibration_leaves_a_perfect_prediction_alone():
    assert calibrate([Reference(evidence_of(tube()), tube(1), WHOLE)]) == Postprocessing()


def test_calibration_undoes_a_halo_and_specks():
    confidence = np.zeros((40, 40, 60), np.uint8)
    confidence[8:13, 8:13, 4:56] = 190
    confidence = np.maximum(confidence, tube())
    confidence[30, 2:40:4, 2:60:4] = 250
    chosen = calibrate([Reference(evidence_of(confidence), tube(1), WHOLE)])
    assert np.array_equal(postprocess(evidence_of(confidence), chosen)[0], tube(1))


def test_calibration_scores_no_voxel_that_is_ignored_or_outside_its_box():
    confidence, codes = tube(), tube(1)
    confidence[20, 2:40:4, 2:60:4] = 250
    codes[34:37, 9:12, 5:55], confidence[33:38, 8:13, 4:56], confidence[34:37, 9:12, 5:55] = 1, 190, 250
    codes[18:23] = IGNORED
    box = (slice(0, 30), slice(None), slice(None))
    assert calibrate([Reference(evidence_of(confidence), codes, box)]) == Postprocessing()
