import logging
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from vesselseg.datasets.finding import find_masks, find_scans
from vesselseg.errors import InputError
from vesselseg.io.files import write_text
from vesselseg.io.mask_folder import CaseResult, MaskFolder
from vesselseg.io.scans import Scan, read_scan


def save(path, pieces):
    """Each piece is 2 voxels of 0.25 mm³."""
    voxels = np.zeros((12, 4, 4), np.uint8)
    voxels[: 2 * pieces : 2, 0, :2] = 1
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(voxels, np.diag([0.5, 0.5, 1, 1])), path)


def fill(scans, out, *, option="old", fault=None, extra=None, overwrite=False, **sharing):
    """Gives the outcome, and the cases that were made."""
    cases, made = find_scans(scans), []

    def make(case):
        made.append(case)
        scan = read_scan(cases[case][0])
        if fault:
            raise fault
        mask = Scan(scan.voxels * np.uint8(1 + (option != "old")), scan.grid)
        warnings = [] if mask.voxels.any() else ["=Empty.", "Look, at it."]
        return CaseResult(
            mask, {"notes": extra or partial(write_text, text=option)}, {"by": option}, warnings
        )

    folder = MaskFolder(out, {"notes": ".txt"})
    return folder.fill(
        cases, make, inputs=[], options=option, overwrite=overwrite, workers=1, **sharing
    ), made


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def done(tmp_path):
    for name, pieces in {"a": 2, "b": 3, "=c": 0}.items():
        save(tmp_path / "scans" / f"{name}.nii.gz", pieces)
    fill(tmp_path / "scans", tmp_path / "out")
    return tmp_path / "scans", tmp_path / "out"


def fill_the_disk(path):
    path.write_text("half")
    raise OSError("The disk is full")


@pytest.mark.parametrize("mistake", [{"fault": InputError("Wrong model")}, {"extra": fill_the_disk}])
def test_a_failed_run_changes_nothing(done, mistake):
    before = contents(done[1])
    outcome, _ = fill(*done, option="new", overwrite=True, **mistake)
    assert len(outcome.failed) == 3 and contents(done[1]) == before
    assert fill(*done)[1] == []


def test_a_stop_between_two_renames_leaves_nothing_that_passes_for_current(done, monkeypatch):
    before, rename = contents(done[1]), Path.replace

    def stop_at_the_mask(path, target):
        if target.name == "a.nii.gz":
            raise OSError("Stopped")
        return rename(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", stop_at_the_mask)
        fill(done[0] / "a.nii.gz", done[1], option="new")
    assert fill(*done)[1] == ["a"] and contents(done[1]) == before


def test_figures_and_warnings_come_again_for_current_masks(done, caplog):
    caplog.clear()
    with caplog.at_level(logging.INFO, "vesselseg"):
        assert fill(*done)[1] == []
    assert {"b: 1.5 mm³ in 3 pieces (up to date)", "=c: Look, at it."} <= set(caplog.messages)
    assert MaskFolder(done[1], {}).record("a").figures == {"by": "old"}
    assert pd.read_csv(done[1] / "cases.csv", keep_default_na=False).to_dict("list") == {
        "case": ["'=c", "a", "b"],
        "volume_mm3": [0, 1, 1.5],
        "pieces": [0, 2, 3],
        "warnings": ["'=Empty. | Look, at it.", "", ""],
    }
    assert list(find_masks(done[1])) == ["=c", "a", "b"]


def test_the_table_covers_all_parts_and_follows_edits(done, tmp_path):
    scans, out = done[0], tmp_path / "shared"
    write_text(out / "cases.csv", "my own list")
    fill(scans, out, parts=3, part=0)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda part: fill(scans, out, parts=3, part=part), (1, 2)))
    assert (out / "cases.csv").read_bytes() == (done[1] / "cases.csv").read_bytes()
    assert list(contents(out / "replaced").values()) == [b"my own list"]
    save(out / "a.nii.gz", 5)
    (out / "=c.nii.gz").unlink()
    assert fill(scans / "b.nii.gz", out)[1] == []
    assert pd.read_csv(out / "cases.csv")["pieces"].tolist() == [5, 3]


@pytest.mark.parametrize("damaged", ["a.nii.gz", "notes/a.txt", ".made_from/a.json"])
@pytest.mark.parametrize("left", [0, 2, None])
def test_a_damaged_or_missing_file_is_made_anew(done, damaged, left):
    path = done[1] / damaged
    whole = path.read_bytes()
    path.unlink() if left is None else path.write_bytes(whole[:left])
    assert fill(*done)[1] == ["a"] and path.read_bytes() == whole


@pytest.mark.parametrize("fault", [None, InputError("Unreadable")])
def test_the_mask_of_a_changed_scan_is_set_aside_and_named(done, fault, caplog):
    old = (done[1] / "a.nii.gz").read_bytes()
    save(done[0] / "a.nii.gz", 4)
    fill(*done, fault=fault)
    assert sorted(contents(done[1] / "replaced").values()) == sorted([old, b"old"])
    assert "a.nii.gz no longer matches its scan" in caplog.text
    assert ("a" in find_masks(done[1])) == (fault is None)


def test_another_patients_scan_of_the_same_name_is_stopped(done, tmp_path):
    before, other = contents(done[1]), tmp_path / "other" / "a.nii.gz"
    save(other, 4)
    reason = fill(other, done[1])[0].failed["a"]
    assert str(other) in reason and str(done[0] / "a.nii.gz") in reason and contents(done[1]) == before
    assert fill(other, done[1], overwrite=True)[0].done
    assert before[Path("a.nii.gz")] in contents(done[1] / "replaced").values()


def test_a_copy_of_the_scans_is_the_same_scans(done, tmp_path):
    assert fill(shutil.copytree(done[0], tmp_path / "copy"), done[1])[1] == []
