import shutil

import pandas as pd
import pytest
from annotation_projects import contents, write_scans

import vesselseg


@pytest.fixture
def masks(tmp_path):
    write_scans(tmp_path, [1, 1])
    return tmp_path / "truth"


def test_a_failed_measurement_changes_nothing(masks, tmp_path, monkeypatch):
    def fill_the_disk(folder, *_):
        (folder / "nodes.csv").write_text("half")
        raise OSError("The disk is full")

    vesselseg.measure(masks, tmp_path / "out")
    before = contents(tmp_path / "out")
    monkeypatch.setattr("vesselseg.analysis.measurements.cohort.write_centrelines", fill_the_disk)
    assert len(vesselseg.measure(masks, tmp_path / "out").failed) == 2
    assert contents(tmp_path / "out") == before


def test_measurements_of_another_mask_of_the_same_name_destroy_nothing(masks, tmp_path):
    vesselseg.measure(masks, tmp_path / "out")
    before = contents(tmp_path / "out")
    vesselseg.measure(masks, tmp_path / "out")
    assert not (tmp_path / "out" / "replaced").exists()
    vesselseg.measure(shutil.copy(masks / "b.nii.gz", tmp_path / "a.nii.gz"), tmp_path / "out")
    visible = {content for path, content in before.items() if not path.name.startswith(".")}
    assert visible <= set(contents(tmp_path / "out").values())


def test_scores_and_a_report_outlast_a_run_that_does_less(masks, tmp_path):
    out, broken = tmp_path / "out", shutil.copytree(masks, tmp_path / "broken")
    for path in broken.iterdir():
        path.write_bytes(b"")
    for predictions in (masks, broken):
        before = contents(out)
        vesselseg.evaluate(masks, predictions, out)
        vesselseg.write_report(tmp_path / "scans", predictions, out / "report.html")
    assert contents(out) == before
    vesselseg.evaluate(masks, masks / "a.nii.gz", out)
    assert pd.read_csv(out / "metrics.csv")["case"].tolist() == ["a"]
    assert pd.read_csv(next(out.glob("replaced/*/metrics.csv")))["case"].tolist() == ["a", "b"]
