import nrrd
import numpy as np
import pytest
import slicerio
from io_builders import AFFINE, GRID, MASK, VOXELS, assert_is_scan, refusal

from vesselseg.io.classes import Labels
from vesselseg.io.formats.slicer import write_segmentation
from vesselseg.io.labels import read_labels, read_mask

LABELS = Labels(names={"left ICA": 1, "vein": 4, "unused": 5, "ignore": 6})
VESSEL = Labels(names={"vessel": 1})
RIM = (VOXELS < 20).astype(np.uint8)


def segmentation(folder, layers, segments, start=(0, 0, 0)):
    """`segments` holds (name, layer, value); the layers begin at the index `start` of GRID."""
    lps = np.diag([-1, -1, 1, 1]) @ AFFINE
    header = {
        "space": "left-posterior-superior",
        "kinds": ["list", "domain", "domain", "domain"],
        "space directions": np.vstack([np.full(3, np.nan), lps[:3, :3].T]),
        "space origin": (lps @ (*start, 1))[:3],
    }
    for index, segment in enumerate(segments):
        keys = (f"Segment{index}_{key}" for key in ("Name", "Layer", "LabelValue"))
        header |= dict(zip(keys, map(str, segment), strict=False))
    nrrd.write(str(folder / "a.seg.nrrd"), np.stack(layers), header)
    return folder / "a.seg.nrrd"


def test_slicerio_reads_what_is_written(tmp_path):
    voxels = np.array([0, 1, 4, 6], np.uint8)[VOXELS % 4]
    write_segmentation(tmp_path / "a.seg.nrrd", voxels, GRID, LABELS)
    read = slicerio.read_segmentation(str(tmp_path / "a.seg.nrrd"))
    named = {segment["name"]: segment["labelValue"] for segment in read["segments"]}
    assert named == {"left ICA": 1, "vein": 4, "unused": 5, "ignore": 6}
    assert len({tuple(segment["color"]) for segment in read["segments"]}) == 4
    np.testing.assert_array_equal(read["voxels"], voxels)
    np.testing.assert_allclose(np.diag([-1, -1, 1, 1]) @ read["ijkToLPS"], AFFINE)
    slicerio.write_segmentation(str(tmp_path / "b.seg.nrrd"), read)
    assert_is_scan(read_labels(tmp_path / "b.seg.nrrd", labels=LABELS), voxels)


def test_any_name_and_number_comes_back(tmp_path):
    labels = Labels(names={"artère: a\\n := b": 300, "血管": 2})
    voxels = MASK * np.uint16(300) + RIM * 2
    write_segmentation(tmp_path / "a.seg.nrrd", voxels, GRID, labels)
    assert_is_scan(read_labels(tmp_path / "a.seg.nrrd", labels=labels), voxels)
    assert_is_scan(read_labels(tmp_path / "a.seg.nrrd"), voxels)


def test_cropped_layers_are_matched_by_name(tmp_path):
    layers = [MASK[:, 1:], RIM[:, 1:]]
    path = segmentation(tmp_path, layers, [("Vein", 0, 1), ("left_ica", 1, 1), ("empty", 1, 2)], (0, 1, 0))
    expected = MASK * 4 + RIM
    expected[:, 0] = 0
    assert_is_scan(read_labels(path, labels=LABELS, onto=GRID), expected)
    assert read_labels(path).voxels.max() == 2


def test_old_files_have_one_layer_per_segment(tmp_path):
    path = segmentation(tmp_path, [MASK, RIM], [("vein",), ("ignore",)])
    assert_is_scan(read_labels(path, labels=LABELS), MASK * 4 + RIM * 6)


def test_one_segment_of_any_name_is_the_only_class(tmp_path):
    assert_is_scan(
        read_labels(segmentation(tmp_path, [MASK * 3], [("Segment_1", 0, 3)]), labels=VESSEL), MASK
    )
    path = segmentation(tmp_path, [MASK + RIM * 2], [("vessel", 0, 1), ("bone", 0, 2)])
    assert "'bone' (20 voxels) is not a class" in refusal(read_labels, path, labels=VESSEL)


@pytest.mark.parametrize("labels", [None, LABELS])
def test_overlap_is_named_unless_only_the_union_matters(tmp_path, labels):
    path = segmentation(tmp_path, [MASK | RIM, RIM], [("vein", 0, 1), ("left ICA", 1, 1)])
    assert "'vein' and 'left ICA' overlap in 20 voxels" in refusal(read_labels, path, labels=labels)
    np.testing.assert_array_equal(read_mask(path, GRID), MASK | RIM)


def test_a_value_of_no_segment(tmp_path):
    path = segmentation(tmp_path, [MASK + RIM * 2], [("vein", 0, 1)])
    assert "20 voxels hold the value 2" in refusal(read_labels, path)


def test_files_saved_by_slicer(shared):
    path = shared / "formats/slicerio/Segmentation.seg.nrrd"
    read = slicerio.read_segmentation(str(path))
    labels = Labels(names={segment["name"]: 10 * segment["labelValue"] for segment in read["segments"]})
    np.testing.assert_array_equal(read_labels(path, labels=labels).voxels, read["voxels"] * 10)
    assert "'overlapping sphere' overlap" in refusal(
        read_labels, path.with_name("SegmentationOverlapping.seg.nrrd")
    )
