import json
import math

import nibabel
import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save_file

from vesselseg.analysis.metrics.evaluation import evaluate
from vesselseg.cli.main import main
from vesselseg.errors import InputError
from vesselseg.geometry.grid import Grid
from vesselseg.io.classes import Labels
from vesselseg.io.formats.slicer import write_segmentation

AFFINE = np.diag([0.5, 0.5, 2, 1])


def bar(start=0, stop=10, value=1):
    voxels = np.zeros((20, 6, 6), np.uint8)
    voxels[start:stop, 2:5, 2:5] = value
    return voxels


def save(path, voxels, affine=AFFINE):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(voxels, affine), path)
    return path


@pytest.fixture
def folders(tmp_path):
    """Dice is 0.5 for a, 1 for b, 0 for the missed case, and undefined for the empty one."""
    pairs = {"a": (bar(), bar(5, 15)), "=b": (bar(), bar()), "missed": (bar(), bar(0, 0))}
    for case, pair in (pairs | {"empty": (bar(0, 0), bar(0, 0))}).items():
        save(tmp_path / "labelsTr" / f"{case}.nii.gz", pair[0])
        save(tmp_path / "found" / f"{case}.nii.gz", pair[1])
    return tmp_path / "labelsTr", tmp_path / "found"


def test_the_command_writes_nnunets_layout_as_strict_json(folders, tmp_path, capsys):
    assert main(["evaluate", *folders, "-o", tmp_path / "out"]) == 0
    summary = json.loads((tmp_path / "out/summary.json").read_text(), parse_constant=pytest.fail)
    assert summary["mean"]["1"]["Dice"] == summary["foreground_mean"]["Dice"] == 0.5
    assert summary["both_empty"] == {"1": 1}
    cases = {case["case"]: case for case in summary["metric_per_case"]}
    assert cases["a"]["prediction_file"] == str(folders[1] / "a.nii.gz")
    expected = {"IoU": 1 / 3, "TP": 45, "FP": 45, "FN": 45, "TN": 585, "n_ref": 90, "HD95_mm": 2.5}
    assert expected.items() <= cases["a"]["metrics"]["1"].items()
    assert cases["empty"]["metrics"]["1"]["Dice"] is None
    assert pd.read_csv(tmp_path / "out/metrics.csv")["case"].tolist() == ["'=b", "a", "empty", "missed"]
    assert "both masks are empty: 1 of 4" in capsys.readouterr().out


def test_a_missing_or_broken_prediction_fails_its_case(folders):
    (folders[1] / "missed.nii.gz").unlink()
    assert main(["evaluate", *folders]) == 1
    assert main(["evaluate", *folders, "--chill"]) == 0
    save(folders[1] / "a.nii.gz", bar(), np.eye(4))
    evaluation = evaluate(*folders)
    assert evaluation.failed.keys() == {"a", "missed"}
    assert evaluation.foreground_mean["Dice"] == 1


def test_with_every_case_failed_the_earlier_scores_are_kept(folders, tmp_path):
    evaluate(*folders, tmp_path)
    earlier = (tmp_path / "summary.json").read_text()
    assert not evaluate({"c": folders[0] / "a.nii.gz"}, folders[1], tmp_path).done
    assert (tmp_path / "summary.json").read_text() == earlier


def test_single_files(folders):
    references, found = folders
    assert evaluate(references / "a.nii.gz", str(found / "=b.nii.gz")).table["Dice"].tolist() == [1]
    for pair in ((references, found / "a.nii.gz"), (references / "a.nii.gz", found)):
        evaluation = evaluate(*pair)
        assert evaluation.table["Dice"].tolist() == [0.5] and not evaluation.failed


def test_labels_come_from_the_dataset(tmp_path, capsys):
    names = {"background": 0, "artery": 1, "vein": 4, "unseen": 5, "ignore": 6}
    description = {"channel_names": {"0": "MRA"}, "labels": names, "file_ending": ".nii.gz"}
    (tmp_path / "dataset.json").write_text(json.dumps(description))
    reference = save(tmp_path / "labelsTr/a.nii.gz", bar(0, 5) + bar(5, 10, 6) + bar(10, 14, 4))
    found = save(tmp_path / "found/a.nii.gz", bar() + bar(12, 16, 4))
    for labels in (None, Labels(names=names), tmp_path / "dataset.json"):
        evaluation = evaluate(reference.parent, found.parent, labels=labels)
        assert evaluation.table["name"].tolist() == ["artery", "vein", "unseen"]
        assert evaluation.means["Dice"].tolist() == pytest.approx([1, 0.5, math.nan], nan_ok=True)
        assert evaluation.foreground_mean["Dice"] == 0.75
        assert evaluation.means.loc[5, "TN"] == 720 - 45
    assert main(["evaluate", reference, found, "-djfile", tmp_path / "dataset.json"]) == 0
    assert "vein" in capsys.readouterr().out


def test_outside_the_mask_is_ignored(folders, tmp_path):
    mask = save(tmp_path / "mask.nii.gz", bar(5, 10))
    row = evaluate(*folders, masks=mask).table.set_index("case").loc["a"]
    assert (row["Dice"], row["HD95_mm"], row["TN"]) == (1, 0, 0)


def test_other_layouts_and_a_cropped_reference(tmp_path):
    box = AFFINE.copy()
    box[:3, 3] = [0, 1, 4]
    reference = save(tmp_path / "reference.nii.gz", bar()[:10, 2:5, 2:5], box)
    found = save(tmp_path / "found.nii.gz", bar(5, 15, 255).T, AFFINE[:, [2, 1, 0, 3]])
    assert evaluate(reference, found).table[["Dice", "TN"]].to_numpy().tolist() == [[0.5, 585]]


def test_dsclog(folders, tmp_path):
    file = tmp_path / "run/fold_0/model.safetensors"
    file.parent.mkdir(parents=True)
    save_file({}, file, {"vesselseg": json.dumps({"parameters": 10_000, "format": 1})})
    assert evaluate(*folders, model=tmp_path / "run").foreground_mean["DSCLog"] == 50 / 4
    file.write_text("not a model")
    with pytest.raises(InputError, match="damaged"):
        evaluate(*folders, model=file)


def test_wrong_calls_are_refused(folders, tmp_path):
    other = save(tmp_path / "other/z.nii.gz", bar()).parent
    with pytest.raises(InputError, match="No prediction is named like a reference"):
        evaluate(folders[0], other)
    with pytest.raises(InputError, match="tolerance"):
        evaluate(*folders, tolerance_mm=-1)


def test_nnunets_masks_get_their_known_scores(shared):
    data = shared / "data"
    references = {case: data / f"brain_mra/{case}.label.nii.gz" for case in ("MNI_0656", "MNI_0663")}
    means = evaluate(references, data / "nnunet_masks/BrainMRA").foreground_mean
    assert means[["Dice", "clDice"]].tolist() == pytest.approx([0.888, 0.813], abs=5e-4)
    assert means[["pieces_pred", "pieces_ref"]].tolist() == pytest.approx([216, 16], abs=0.5)


def save_segments(path, *names):
    """The artery is always the first half of the bar, whatever its number."""
    voxels = bar(0, 10, 1 + names.index("artery")) + bar(10, 20, 2 - names.index("artery"))
    labels = Labels({name: value for value, name in enumerate(names, 1)})
    write_segmentation(path, voxels, Grid(voxels.shape, AFFINE), labels)
    return path


def test_slicers_segments_are_matched_by_name_with_no_dataset_json(tmp_path):
    save_segments(tmp_path / "true/a.seg.nrrd", "artery", "vein")
    save_segments(tmp_path / "true/b.seg.nrrd", "Vein", "artery")
    for case in "ab":
        save_segments(tmp_path / f"found/{case}.seg.nrrd", "vein", "artery")
    table = evaluate(tmp_path / "true", tmp_path / "found").table
    assert table[["name", "Dice"]].to_numpy().tolist() == [["artery", 1], ["vein", 1]] * 2

    numbered = save(tmp_path / "numbered/a.nii.gz", bar() + bar(10, 20, 2))
    assert evaluate(tmp_path / "true/a.seg.nrrd", numbered).table["Dice"].tolist() == [1, 1]
    save(tmp_path / "numbered/b.nii.gz", bar())
    with pytest.raises(InputError, match="number their segments differently"):
        evaluate(tmp_path / "true", numbered.parent)
    unnamed = tmp_path / "unnamed.seg.nrrd"
    write_segmentation(unnamed, bar(), Grid(bar().shape, AFFINE), Labels({"Segment_1": 1, "Segment_2": 2}))
    with pytest.raises(InputError, match="No segment is named alike"):
        evaluate(tmp_path / "true/a.seg.nrrd", unnamed)
