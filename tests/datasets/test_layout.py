import json
import shlex

import numpy as np
import pytest
import tifffile
from io_builders import MASK, VOXELS, refusal, save

from vesselseg import annotate_start
from vesselseg.cli.main import main
from vesselseg.datasets.dataset import Case, load_dataset
from vesselseg.datasets.layout import Layout
from vesselseg.io.labels import read_labels


def files(folder, *names):
    for name in names:
        save(folder / name, MASK)
    return folder


def load(folder, **layout):
    return load_dataset(folder, modality="MRA", layout=Layout(**layout))


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"images": ["{case}.nii"], "labels": "{case}_seg.nii"},
        {"images": ["*.nii"], "labels": "*_seg.nii"},
    ],
)
def test_two_patterns_pair_scans_with_labels(tmp_path, layout):
    dataset = load(files(tmp_path, "p1.nii", "p1_seg.nii", "p2.nii"), **layout)
    assert dataset.cases == {
        "p1": Case((tmp_path / "p1.nii",), tmp_path / "p1_seg.nii"),
        "p2": Case((tmp_path / "p2.nii",), None),
    }
    assert dataset.faults == []


def test_a_pattern_per_channel_and_plain_places(tmp_path):
    files(tmp_path, "a/tof.nii", "a/t1.nii", "b/t1.nii", "truth/a.nii")
    dataset = load(tmp_path, images=["{case}/tof.nii", "{case}/t1.nii"], labels="truth")
    assert dataset.cases == {
        "a": Case((tmp_path / "a/tof.nii", tmp_path / "a/t1.nii"), tmp_path / "truth/a.nii")
    }
    assert "b_0000, b_0001" in dataset.faults[0]
    assert (
        load(tmp_path, images=["b/t1.nii"], labels="truth/a.nii").cases["t1"].label
        == tmp_path / "truth/a.nii"
    )
    assert "Give both" in refusal(load, tmp_path, labels="truth")
    assert "It holds {case}/t1.nii (2)" in refusal(load, tmp_path, images=["*.mha"], labels="truth")
    assert "fits two" in refusal(load, tmp_path, images=["*/t1.nii"], labels="*/t?.nii")


def test_an_unclear_layout_gets_flags_that_work(tmp_path):
    files(tmp_path, *(f"p{n}/{name}.nii" for n in (1, 2) for name in ("ct", "masks/artery", "masks/vein")))
    message = refusal(load, tmp_path)
    assert "{case}/masks/vein.nii (2)" in message
    _, images, _, labels = shlex.split(message.splitlines()[-1])
    assert (
        load(tmp_path, images=[images], labels=labels).cases["p2"].label == tmp_path / "p2/masks/artery.nii"
    )


def test_the_background_is_named_by_a_flag_or_in_dataset_json(tmp_path):
    save(files(tmp_path, "images/a.nii") / "labels/a.nii", 1 + MASK)
    assert "a.nii: No voxel is 0" in refusal(load, tmp_path)
    assert load(tmp_path, background=1).labels.foreground == {"vessel": 2}
    description = {"channel_names": ["MRA"], "labels": {"background": 1, "vessel": 2}}
    (tmp_path / "dataset.json").write_text(json.dumps(description))
    read = read_labels(tmp_path / "labels/a.nii", labels=load(tmp_path).labels)
    np.testing.assert_array_equal(read.voxels, 2 * MASK)


def test_later_commands_honour_the_patterns_and_the_channel(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tube = (np.hypot(*(np.indices((16, 24, 24))[1:] - 11)) < 3).astype("u1")
    sizes = {f"PhysicalSize{axis}": 1 for axis in "XYZ"}
    for number in (1, 2):
        noise = np.random.default_rng(number).integers(50, size=(2, *tube.shape))
        (folder := tmp_path / f"data/m{number}").mkdir(parents=True)
        scan = (noise + np.stack([0 * tube, 200 * tube])).astype("u2")
        tifffile.imwrite(folder / "stack.ome.tif", scan, metadata={"axes": "CZYX", **sizes})
        tifffile.imwrite(folder / "drawn.tif", tube)
    scans, labels = "{case}/stack.ome.tif", "{case}/drawn.tif"
    plan = ["plan-and-preprocess", "-d", "data"]
    assert main([*plan, "--images", scans, "--labels", labels, "--channel", 2]) == main(plan) == 0
    assert main(["train", "data", 0, "--steps", 2, "--set", "batch_size=1", "patch_size=16,16,16"]) == 0
    [summary] = tmp_path.glob("vesselseg_work/data/*/fold_0/validation/summary.json")
    assert len(json.loads(summary.read_text())["metric_per_case"]) == 1
    given = ["-i", f"data/{scans}", "--channel", 2]
    assert main(["draft", *given, "-o", "out", "--method", "otsu"]) == 0
    np.testing.assert_array_equal(read_labels("out/m2.nii.gz").voxels, tube.T)
    assert main(["report", *given, "-p", "out", "-r", f"data/{labels}", "-o", "out.html"]) == 0
    assert main(["evaluate", f"data/{labels}", "out"]) == 0
    assert main(["annotate", "start", "project", *given, "--labels", f"data/{labels}"]) == 0
    assert list(load_dataset("project").cases) == ["m1", "m2"]


@pytest.mark.parametrize(
    "words",
    [
        "draft -i in -o out --method otsu",
        "draft -i good -o out --method otsu --mask in",
        "measure -i in -o out --no-surface",
        "evaluate in good",
        "evaluate good in",
        "report -i in -p good -o out.html",
        "report -i good -p in -o out.html",
        "annotate start project -i in --modality MRA",
    ],
)
def test_a_faulty_case_fails_alone_in_every_command(tmp_path, monkeypatch, capsys, words):
    monkeypatch.chdir(files(tmp_path, "in/a.nii", "in/a.mha", "in/b.nii", "good/a.nii", "good/b.nii"))
    assert main(words.split()) == 1
    assert "a.nii are the same case" in capsys.readouterr().err


def test_patterns_reach_through_any_depth(tmp_path):
    scans = {"sub-1": "sub-1/anat/sub-1_angio.nii", "sub-2_ses-b": "sub-2/ses-b/anat/sub-2_ses-b_angio.nii"}
    labels = {case: f"derivatives/drawn/{name.replace('angio', 'dseg')}" for case, name in scans.items()}
    files(tmp_path, *scans.values(), *labels.values())
    dataset = load(tmp_path, images=["sub-*/**/{case}_angio.nii"], labels="derivatives/**/{case}_dseg.nii")
    assert dataset.cases == {case: Case((tmp_path / scans[case],), tmp_path / labels[case]) for case in scans}


def test_a_numbered_background_is_not_imported_as_unlabelled(tmp_path):
    scan, label = save(tmp_path / "a.nii", VOXELS), save(tmp_path / "drawn/a.nii", 2 - MASK)
    outcome = annotate_start(
        tmp_path / "project", scan, labels=label, classes="vessel", modality="MRA", count=0
    )
    assert "No voxel is 0" in outcome.failed["a"]
