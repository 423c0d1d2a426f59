import os
import sys

import pytest
from io_builders import refusal, save

from vesselseg.datasets.finding import find_masks, find_scans
from vesselseg.io.cases import files_in, refuse_overwriting
from vesselseg.io.files import atomic_path
from vesselseg.io.scans import read_channels


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("content")
    return folder


@pytest.mark.parametrize(
    ("name", "case"),
    [
        ("a_0000.nii.gz", "a"), ("MNI_0656.nii.gz", "MNI_0656"), ("MNI_0656_0000.nii.gz", "MNI_0656"),
        ("p 1.2 [x].NII.GZ", "p 1.2 [x]"), ("血管_0000.Mha", "血管"), ("a.b.seg.nrrd", "a.b"),
        ("a_0001.ome.tif", "a_0001"), ("e\u0301.nrrd", "é"),
    ],
)  # fmt: skip
def test_case_names(tmp_path, name, case):
    touch(tmp_path, name)
    for source in (tmp_path, str(tmp_path / name)):
        assert list(find_scans(source)) == list(find_masks(source)) == [case]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow no such names")
def test_a_name_that_is_not_utf8_is_kept(tmp_path):
    assert list(map(os.fsencode, find_scans(touch(tmp_path, os.fsdecode(b"caf\xe9.nii"))))) == [b"caf\xe9"]


def test_other_files_are_skipped(tmp_path):
    touch(
        tmp_path, "._a.nii.gz", ".DS_Store", "a.json", "a.nhdr", "a.raw.gz", "b.mhd", "b.zraw", "c.nii/notes"
    )
    with atomic_path(tmp_path / "d.nii.gz") as partial:
        partial.write_text("half")
        assert find_scans(tmp_path) == {"a": (tmp_path / "a.nhdr",), "b": (tmp_path / "b.mhd",)}


def test_numbered_cases_are_not_channels(tmp_path):
    cases = [f"case_{number:04d}" for number in range(8)]
    touch(tmp_path, *[f"{case}.nii" for case in cases])
    assert list(find_scans(tmp_path)) == list(find_masks(tmp_path)) == cases


def test_a_file_brings_its_sibling_channels(tmp_path):
    touch(tmp_path, "a_0000.nii", "a_0001.mha", "b_0000.nii")
    expected = {"a": (tmp_path / "a_0000.nii", tmp_path / "a_0001.mha")}
    assert find_scans(tmp_path / "a_0001.mha", channels=2) == expected


@pytest.mark.parametrize(
    ("channels", "names", "words"),
    [
        (1, ["a.nii", "a_0000.nii.gz"], ["a.nii and", "a_0000.nii.gz are the same case"]),
        (1, ["a_0000.nii", "a_0001.nii"], ["holds a_0000.nii, a_0001.nii"]),
        (2, ["a_0001.nii"], ["a_0000, a_0001"]),
        (2, ["a.nii"], ["a_0000, a_0001"]),
    ],
)
def test_a_faulty_case_fails_alone(tmp_path, channels, names, words):
    for name in [*names, *(f"b_000{channel}.nii" for channel in range(channels))]:
        save(tmp_path / name)
    cases = find_scans(tmp_path, channels=channels)
    assert len(read_channels(cases["b"])) == channels
    assert all(word in refusal(cases.__getitem__, "a") for word in words)
    assert (list(cases), list(cases.sound)) == (["a", "b"], ["b"])
    refusal(refuse_overwriting, [tmp_path / names[0]], files_in(cases))


def test_two_masks_for_one_case(tmp_path):
    masks = find_masks(touch(tmp_path, "a.nii.gz", "a.seg.nrrd"))
    assert "a.seg.nrrd are the same case" in refusal(masks.__getitem__, "a")
    refusal(refuse_overwriting, [tmp_path / "a.nii.gz"], files_in(masks))


def test_no_cases(tmp_path):
    assert "Give NIfTI" in refusal(find_scans, tmp_path)
    assert "No such file" in refusal(find_masks, tmp_path / "a.nii")
    assert "imagesTr/{case}.nii (1)" in refusal(
        find_scans, touch(tmp_path, "imagesTr/a.nii", "imagesTs/b.nii")
    )


def test_outputs_stay_off_inputs_and_datasets(tmp_path):
    touch(tmp_path, "in/a.nii.gz", "raw/imagesTr/a_0000.nii.gz", "store/a.nii.gz", "kept/b.nii.gz")
    touch(tmp_path, "plain/images/b.nii.gz", "plain/labels/c.nii.gz", "labels/old.nii.gz")
    (tmp_path / "raw/labelsTr").symlink_to(tmp_path / "store")
    (tmp_path / "plain/labels/b.nii.gz").symlink_to(tmp_path / "kept/b.nii.gz")
    (tmp_path / "to_in").symlink_to(tmp_path / "in")
    (tmp_path / "to_labels").symlink_to(tmp_path / "plain/labels")
    inputs = [
        tmp_path / name for name in ("in/a.nii.gz", "raw/imagesTr/a_0000.nii.gz", "plain/images/b.nii.gz")
    ]
    for name in (
        "in/a",
        "to_in/a",
        "new/../in/a",
        "raw/imagesTr/z",
        "raw/labelsTr/z",
        "store/z",
        "to_labels/z",
        "kept/b",
    ):
        assert "Write elsewhere" in refusal(refuse_overwriting, [tmp_path / f"{name}.nii.gz"], inputs)
    refuse_overwriting([tmp_path / f"{name}.nii.gz" for name in ("in/b", "raw/out/a", "labels/old")], inputs)
