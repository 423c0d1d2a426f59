import json

import numpy as np
import pytest
from io_builders import GRID, MASK, VOXELS, refusal, save

from vesselseg.datasets.dataset import Case, find_dataset, load_dataset
from vesselseg.io.classes import Labels
from vesselseg.io.formats.slicer import write_segmentation

DESCRIPTION = {"channel_names": {"0": "CTA"}, "labels": {"background": 0, "vessel": 1}, "numTraining": 99}
CT = np.array([-3024, -1000, 40, 300], np.int16)[VOXELS % 4]


def dataset(folder, names, description=DESCRIPTION, image=VOXELS):
    for name in names.split():
        save(folder / f"{name}.nii.gz", MASK if name.startswith("labels") else image)
    if description:
        (folder / "dataset.json").write_text(json.dumps(description))
    return folder


def test_raw_format(tmp_path, caplog):
    loaded = load_dataset(
        dataset(tmp_path, "imagesTr/a_0000 labelsTr/a imagesTr/b imagesUn/c_0000 imagesTs/d_0000")
    )
    assert loaded.cases == {
        "a": Case((tmp_path / "imagesTr/a_0000.nii.gz",), tmp_path / "labelsTr/a.nii.gz"),
        "b": Case((tmp_path / "imagesTr/b.nii.gz",), None),
        "c": Case((tmp_path / "imagesUn/c_0000.nii.gz",), None),
    }
    assert (loaded.name, loaded.channels, loaded.splits, loaded.faults) == (tmp_path.name, ["CTA"], None, [])
    assert "count as unlabelled: b" in caplog.text


@pytest.mark.parametrize(
    "description",
    [
        {"modality": {"0": "CTA"}, "labels": {"0": "background", "1": "vessel"}},
        {"channel_names": ["CTA"], "labels": {"Background": "0", "vessel": "1"}},
        {"channel_names": {"0000": "CTA"}, "labels": {"vessel": [1]}, "modality": "old"},
    ],
)
def test_spellings_of_dataset_json(tmp_path, description):
    loaded = load_dataset(dataset(tmp_path, "imagesTr/a labelsTr/a", description))
    assert (loaded.channels, loaded.labels.names) == (["CTA"], {"background": 0, "vessel": 1})


def test_every_wrong_field_is_named(tmp_path):
    description = {"chanel_names": {"0": "CT"}, "labels": {"background": 0, "tree": [1, 2], "vein": 2}}
    message = refusal(load_dataset, dataset(tmp_path, "imagesTr/a", description))
    assert "channel_names: Field required" in message
    assert "Region labels are not supported (tree)" in message


def test_all_faults_are_listed_in_one_run(tmp_path):
    names = "imagesTr/a_0000 imagesTr/a_0001 labelsTr/a imagesTr/b_0000 labelsTr/b labelsTr/c imagesUn/a_0000"
    dataset(tmp_path, names, DESCRIPTION | {"channel_names": {"1": "T1", "0": "TOF"}})
    (tmp_path / "splits_final.json").write_text('[{"train": ["a", "old"], "val": ["a"]}]')
    loaded = load_dataset(tmp_path)
    assert (loaded.channels, list(loaded.cases), len(loaded.faults)) == (["TOF", "T1"], ["a"], 6)
    for words in ("b_0001", "c: The label", "imagesUn", "label: old", "labelled cases: b", "validates on a"):
        assert any(words in fault for fault in loaded.faults)
    (tmp_path / "splits_final.json").write_text('[{"train": ["a"]}]')
    assert any("0.val: Field required" in fault for fault in load_dataset(tmp_path).faults)


@pytest.mark.parametrize("suffix", ["", "_0000"])
@pytest.mark.parametrize("cases", [["c_0000", "c_0001"], ["c_0000", "c_0656"], ["c_0656"]])
def test_case_names_that_end_in_four_digits(tmp_path, suffix, cases):
    loaded = load_dataset(dataset(tmp_path, " ".join(f"imagesTr/{c}{suffix} labelsTr/{c}" for c in cases)))
    assert ([name for name, case in loaded.cases.items() if case.label], loaded.faults) == (cases, [])


def test_cases_listed_in_dataset_json(tmp_path, monkeypatch):
    monkeypatch.setenv("STORE", str(tmp_path / "store"))
    good = {"images": ["store/x.nii.gz"], "label": "$STORE/y.nii.gz"}
    cases = {"a": good, "../b": good, "c": {"images": ["gone.nii"]}}
    loaded = load_dataset(dataset(tmp_path, "store/x store/y", DESCRIPTION | {"dataset": cases}))
    assert loaded.cases == {"a": Case((tmp_path / "store/x.nii.gz",), tmp_path / "store/y.nii.gz")}
    assert "file name" in loaded.faults[0]
    assert "gone.nii" in loaded.faults[1]


def test_number_or_name_under_nnunet_raw(tmp_path, monkeypatch):
    monkeypatch.delenv("nnUNet_raw", raising=False)
    assert "$nnUNet_raw" in refusal(find_dataset, 7)
    monkeypatch.setenv("nnUNet_raw", str(tmp_path))
    for name in ("Dataset007_Head", "Dataset070_Liver", "Dataset070_Lung"):
        (tmp_path / name).mkdir()
    assert {find_dataset(name) for name in (7, "007", "Dataset007_Head", "head")} == {
        tmp_path / "Dataset007_Head"
    }
    assert "Dataset070_Liver or Dataset070_Lung" in refusal(find_dataset, "70")
    assert "Did you mean Dataset007_Head" in refusal(find_dataset, "Dataset007_Haed")
    assert "not a dataset" in refusal(load_dataset, 7)


@pytest.mark.parametrize(("image", "channel"), [(CT, "CT"), (VOXELS, "intensity")])
def test_plain_folders(tmp_path, image, channel):
    dataset(tmp_path, "images/a labels/a images/b", None, image)
    save(tmp_path / "labels/b.mha", MASK * 255)
    loaded = load_dataset(tmp_path)
    assert (loaded.channels, loaded.labels.foreground, loaded.faults) == ([channel], {"vessel": 1}, [])
    save(tmp_path / "labels/b.mha", MASK * 7)
    assert load_dataset(tmp_path).labels.foreground == {"class_1": 1, "class_7": 7}


@pytest.mark.parametrize("image", [VOXELS - 100, np.maximum(CT + 1024, 0)])
def test_unclear_modality_asks_for_the_flag(tmp_path, image):
    dataset(tmp_path, "images/a labels/a", None, image)
    assert "--modality" in refusal(load_dataset, tmp_path)
    assert load_dataset(tmp_path, modality="MRA").channels == ["MRA"]


def test_plain_folders_with_channels_and_segments(tmp_path):
    dataset(tmp_path, "images/a_0000 images/a_0001", None)
    write_segmentation(tmp_path / "labels/a.seg.nrrd", MASK, GRID, Labels(names={"vein": 1, "artery": 2}))
    loaded = load_dataset(tmp_path, modality="CT, PET")
    assert (loaded.channels, loaded.labels.foreground) == (["CT", "PET"], {"artery": 1, "vein": 2})
