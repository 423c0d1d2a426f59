import os
import shlex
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


def names(cases, folder):
    return {
        case: path.relative_to(folder).as_posix() for case in cases for path in files_in(cases.only([case]))
    }


def test_several_sources_make_one_list(tmp_path):
    touch(tmp_path, "a.nii", "more/b.nii", "p1/ct.nii", "p2/ct.nii")
    sources = [tmp_path / name for name in ("a.nii", "more", "more/../a.nii", "p?/ct.nii")]
    assert list(find_scans(sources)) == list(find_masks(sources)) == ["a", "b", "p1_ct", "p2_ct"]
    assert "empty" in refusal(find_scans, [])
    assert "No scan fits the pattern" in refusal(find_scans, tmp_path / "{case}.mha")


def test_patterns_name_the_cases(tmp_path):
    touch(tmp_path, "s[1]/v1/s[1]_tof.nii", "s[1]/v2/s[1]_tof.nii", "s[1]/v1/other_tof.nii", "s[1]/v1/t1.nii")
    assert list(find_scans(tmp_path / "{subject}/{visit}/{subject}_tof.nii")) == ["s[1]_v1", "s[1]_v2"]
    assert list(find_scans(tmp_path / "**/{case}_tof.nii").faults) == ["s[1]"]
    channels = [tmp_path / "{case}/v1/t1.nii", tmp_path / "{case}/v2/*.nii"]
    expected = (tmp_path / "s[1]/v1/t1.nii", tmp_path / "s[1]/v2/s[1]_tof.nii")
    assert find_scans(channels, channels=2) == {"s[1]": expected}


@pytest.mark.parametrize("cases", [["1", "2", "10"], ["PA000005", "PA000016"], ["ann", "bob"], ["MNI_0656"]])
@pytest.mark.parametrize(
    ("scan", "label"),
    [
        ("#.img.nii.gz", "#.label.nii.gz"),
        ("1-200/#.img.nii.gz", "1-200/#.label.nii.gz"),
        ("#/image/#.nii.gz", "#/label/#.nii.gz"),
        ("#/ct.nii", "#/segmentation.nii"),
        ("img_#.mha", "gt_#.mha"),
        ("#/anat/#_angio.nii", "derivatives/drawn/#/anat/#_dseg.nii"),
    ],
)
def test_scans_and_labels_as_they_were_downloaded(tmp_path, caplog, cases, scan, label):
    touch(tmp_path, *(name.replace("#", case) for case in cases for name in (scan, label)))
    assert names(find_scans(tmp_path), tmp_path) == {case: scan.replace("#", case) for case in cases}
    assert names(find_masks(tmp_path), tmp_path) == {case: label.replace("#", case) for case in cases}
    assert "Not read" in caplog.text


def test_of_several_series_only_an_angiogram_is_taken_unasked(tmp_path):
    touch(tmp_path, *(f"sub-{n}/anat/sub-{n}_{kind}.nii" for n in (1, 2) for kind in ("T1w", "T2w", "FLAIR")))
    pattern = shlex.split(refusal(find_scans, tmp_path).split("such as ")[1].removesuffix("."))[0]
    assert list(find_scans(pattern)) == ["sub-1", "sub-2"]
    touch(tmp_path, "sub-2/anat/sub-2_angio.nii", "out/.made_from/a.json", "out/sub-2_angio.nii")
    assert names(find_scans(tmp_path), tmp_path) == {"sub-2": "sub-2/anat/sub-2_angio.nii"}


def test_a_word_in_a_name_alone_makes_no_label(tmp_path):
    cases = ["p1", "p2", "p3_mask", "seg_7"]
    assert list(find_scans(touch(tmp_path, *(f"{case}.nii" for case in cases)))) == cases
    assert list(find_masks(touch(tmp_path, "p1_gt.nii"))) == sorted([*cases, "p1_gt"])


def test_whatever_looks_like_a_scan_and_is_not_read_is_named(tmp_path, caplog):
    find_scans(touch(tmp_path, "a.nii", "b.mhd", "b.raw", "c.hdr", "c.img", "notes.txt", "overview.png"))
    assert not caplog.text
    touch(tmp_path, "d.czi", "e.ome.zarr/0/0", "f.raw", "older/g.nii", *(f"h/{n}.png" for n in range(12)))
    assert list(find_scans(tmp_path)) == ["a", "b", "c"]
    for name in ("d.czi", "e.ome.zarr", "f.raw", "not read: older", str(tmp_path / "h")):
        assert name in caplog.text


def test_a_case_keeps_what_its_scan_and_its_label_both_start_with(tmp_path):
    touch(tmp_path, "ct_01.nii", "ct_01_seg.nii", "ct_02.nii", "ct_02_seg.nii")
    assert list(find_scans(tmp_path)) == list(find_masks(tmp_path / "{case}_seg.nii")) == ["ct_01", "ct_02"]
