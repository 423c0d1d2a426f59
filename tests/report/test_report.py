import nibabel
import numpy as np
import pytest
from report_cases import GRID, bar, scan_of, write_cohort

from vesselseg.cli.main import main
from vesselseg.errors import InputError
from vesselseg.geometry.grid import Grid
from vesselseg.io.classes import Labels
from vesselseg.io.formats.nifti import write_nifti
from vesselseg.io.formats.slicer import write_segmentation
from vesselseg.io.mask_records import CASE_TABLE, Summary, update_case_table
from vesselseg.report.report import write_report


@pytest.fixture
def page(tmp_path):
    return tmp_path / "out" / "report.html"


def with_slices(page):
    """For each case in the table's order, whether the viewer holds its scan."""
    return ["data:image/jpeg" in card for card in page.read_text("utf-8").split("<template")[1:]]


def test_figures_are_right_and_the_worst_case_is_first(tmp_path, page):
    masks = {"good": bar(), "half": bar(y=slice(4, 16)), "none": bar(value=0), "unscored": bar()}
    cohort = write_cohort(tmp_path, masks, dict.fromkeys(["good", "half", "none"], bar()))
    done = write_report(*map(str, cohort), str(page), references=tmp_path / "truths").done
    assert list(done) == ["none", "half", "good", "unscored"]
    assert done["none"].reasons == ["The mask is empty"]
    good = done["good"].figures
    assert (good.volume_mm3, good.pieces, good.score("Dice")) == (pytest.approx(432), 1, 1)
    assert good.length_mm == pytest.approx(24, abs=4)
    assert done["half"].figures.score("Dice") == pytest.approx(2 / 3)
    assert done["unscored"].figures.by_class is None
    assert with_slices(page) == [True, True, True, False]
    write_report(*cohort, page, references=tmp_path / "truths", view=["unscored"])
    assert with_slices(page) == [False, False, False, True]


def test_the_ignore_label_beside_the_references_is_left_out(tmp_path, page):
    labels = {"background": 0, "vessel": 1, "ignore": 2}
    cohort = write_cohort(tmp_path, {"a": bar() + bar(0)}, {"a": bar() + bar(0, value=2)}, labels)
    figures = write_report(*cohort, page, references=tmp_path / "truths").done["a"].figures
    assert (list(figures.by_class), figures.score("Dice")) == (["vessel"], 1)


def test_page_and_console_say_whether_there_is_scan_data(tmp_path, page, capsys):
    scans, masks = write_cohort(tmp_path, {"a": bar()})
    command = ["report", "-i", scans, "-p", masks, "-o", page]
    assert main(command) == 0
    assert "can show a face" in capsys.readouterr().err
    assert "This file holds scan data" in page.read_text("utf-8")
    assert main([*command, "--no-scan-data"]) == 0
    assert not capsys.readouterr().err
    without = page.read_text("utf-8")
    assert "holds no scan data" in without
    write_nifti(scans / "a_0000.nii.gz", scan_of(bar(0)) - 1000, GRID)
    main([*command, "--no-scan-data"])
    assert page.read_text("utf-8") == without


def test_bad_and_unpaired_cases_cost_only_themselves_and_leave_no_path_or_header_text(tmp_path, page, capsys):
    names = ["fine", "broken", "moved", "scanless", "unpredicted"]
    scans, masks = write_cohort(tmp_path, dict.fromkeys(names, bar()))
    (masks / "broken.nii.gz").write_bytes(b"not a mask")
    write_nifti(masks / "moved.nii.gz", bar(), Grid(GRID.shape, np.diag([2.0, 2, 2, 1])))
    (scans / "scanless_0000.nii.gz").unlink()
    (masks / "unpredicted.nii.gz").unlink()
    command = ["report", "-i", scans, "-p", masks, "-o", page]
    assert main(command) == 1
    out, err = capsys.readouterr()
    assert "suspect: scanless: No scan has this name" in out
    assert all(text in err for text in ("error: broken:", "error: moved:", "not shown: unpredicted."))
    html = page.read_text("utf-8")
    assert all(f">{name}</bdi>" in html for name in names)
    assert tmp_path.name not in html

    image = nibabel.Nifti1Image(scan_of(bar()), GRID.affine)
    image.header["descrip"] = "PATIENT^NAME"
    nibabel.save(image, scans / "fine_0000.nii.gz")
    main(command)
    assert page.read_text("utf-8") == html


def test_a_page_is_written_when_all_cases_fail(tmp_path, page):
    scans, masks = write_cohort(tmp_path, {"a": bar()})
    (masks / "a.nii.gz").write_bytes(b"")
    assert main(["report", "-i", scans, "-p", masks, "-o", page]) == 2
    assert "1 case failed" in page.read_text("utf-8")


@pytest.mark.parametrize("channels", [2, 7])
def test_the_first_channel_is_shown(tmp_path, page, channels):
    scans, masks = write_cohort(tmp_path, {"a": bar()})
    write_report(scans, masks, page)
    alone = page.read_text("utf-8")
    for channel in range(1, channels):
        write_nifti(scans / f"a_{channel:04d}.nii.gz", scan_of(bar(0)), GRID)
    assert list(write_report(scans, masks, page).done) == ["a"]
    assert page.read_text("utf-8") == alone


def test_single_files_pick_their_case_or_match_whatever_their_names(tmp_path, page, caplog):
    scans, masks = write_cohort(tmp_path, dict.fromkeys("ab", bar()))
    scan, mask = scans / "a_0000.nii.gz", masks / "b.nii.gz"
    for sources, case in [((scan, masks), "a"), ((scans, mask), "b"), ((scan, mask), "b")]:
        assert list(write_report(*sources, page).done) == [case]
        assert with_slices(page) == [True]
    assert "Cases with no" not in caplog.text


@pytest.mark.parametrize("shape", [(1, 1, 1), (30, 20, 1), (1, 1500, 3)])
@pytest.mark.parametrize("value", [0, 1])
def test_degenerate_scans_are_shown(tmp_path, page, shape, value):
    write_nifti(tmp_path / "a.nii", np.full(shape, value, np.uint8), Grid(shape, np.eye(4)))
    assert write_report(tmp_path / "a.nii", tmp_path / "a.nii", page).done["a"].reasons


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"view": ["case_2"]}, "Did you mean case_1"),
        ({"view": ["case_1"], "scan_data": False}, "Drop one"),
        ({"window": (5, 5)}, "low value and then a higher"),
        ({"output": "masks/case_1.nii.gz"}, "no HTML file"),
        ({"references": "truths"}, "named like a prediction"),
    ],
)
def test_a_wrong_call_is_refused(tmp_path, page, monkeypatch, options, message):
    cohort = write_cohort(tmp_path, {"case_1": bar()}, {"other": bar()})
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        write_report(*cohort, **{"output": page} | options)
    assert not page.exists()


def test_warnings_of_prediction_are_shown_and_rank_first(tmp_path, page, caplog):
    masks = {"-007": bar(), "NA": bar(), "empty": bar(value=0), "plain": bar()}
    scans, folder = write_cohort(tmp_path, masks)
    rows = [("-007", Summary(1, 1), ["=Odd, very.", "Noisy."]), ("NA", Summary(1, 1), ["Dark."])]
    update_case_table(folder / CASE_TABLE, lambda: [*rows, ("plain", Summary(1, 1), [])])
    assert [(case, one.reasons) for case, one in write_report(scans, folder, page).done.items()] == [
        ("-007", ["=Odd, very.", "Noisy."]),
        ("NA", ["Dark."]),
        ("empty", ["The mask is empty"]),
        ("plain", []),
    ]
    assert write_report(scans, folder / "NA.nii.gz", page).done["NA"].reasons == ["Dark."]
    (folder / CASE_TABLE).write_text("patient;age\nNA;50\n")
    assert write_report(scans, folder, page).done["NA"].reasons == []
    assert "warnings are left out" in caplog.text


def test_slicers_segments_are_matched_by_name(tmp_path, page):
    scans, _ = write_cohort(tmp_path, {"a": bar()})
    files = tmp_path / "found.seg.nrrd", tmp_path / "true.seg.nrrd"
    for file, artery, vein in zip(files, (1, 2), (2, 1), strict=True):
        voxels = bar(value=artery) + bar(x=3, value=vein)
        write_segmentation(file, voxels, GRID, Labels({"artery": artery, "vein": vein}))
    (case,) = write_report(scans / "a_0000.nii.gz", files[0], page, references=files[1]).done.values()
    assert {name: one["Dice"] for name, one in case.figures.by_class.items()} == {"artery": 1, "vein": 1}


def test_a_dataset_json_near_the_masks_is_used_where_it_fits(tmp_path, page):
    masks = {"a": bar() + bar(x=3, value=2), "other": bar(value=7)}
    cohort = write_cohort(tmp_path, masks, labels={"background": 0, "artery": 1, "ignore": 2})
    done = write_report(*cohort, page).done
    assert (done["a"].figures.volume_mm3, done["a"].figures.classes) == (pytest.approx(432), ("artery",))
    assert done["other"].figures.classes == ("Class 7",)
