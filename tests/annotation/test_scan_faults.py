import shutil

import pytest
from annotation_projects import column, write_scans
from small_runs import edit_json

from vesselseg import annotate_accept, annotate_start
from vesselseg.datasets.dataset import load_dataset

SCAN = "imagesTr/a_0000.nii.gz"


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.setattr("vesselseg.annotation.selection.cluster_picture.draw_clusters", lambda *_: None)
    scans, project = write_scans(tmp_path, [1, 1]), tmp_path / "project"
    annotate_start(project, scans, labels=tmp_path / "truth" / "a.nii.gz", count=0)
    return project, scans


def link_as_in_0_2_0(project, scans):
    (project / SCAN).unlink()
    (project / SCAN).hardlink_to(scans / "a.nii.gz")
    edit_json(project / ".profiles" / "a.json", lambda profile: profile.pop("copy_state"))


@pytest.mark.parametrize("linked", [False, True])
def test_the_project_keeps_its_scan_when_the_original_is_overwritten(study, linked):
    project, scans = study
    if linked:
        link_as_in_0_2_0(*study)
        annotate_accept(project, "a")
    labelled = (project / SCAN).read_bytes()
    shutil.copyfile(scans / "b.nii.gz", scans / "a.nii.gz")
    assert (project / SCAN).read_bytes() == labelled and column(project, "state")["a"] == "accepted"


def test_a_link_that_was_overwritten_already_is_noticed(study):
    project, scans = study
    link_as_in_0_2_0(*study)
    shutil.copy2(scans / "b.nii.gz", scans / "a.nii.gz")
    assert "no longer the scan" in annotate_accept(project, "a").failed["a"]


@pytest.mark.parametrize("name", [SCAN, "imagesUn/b_0000.nii.gz"])
@pytest.mark.parametrize("cut", [False, True])
def test_a_lost_scan_is_named_and_restored(study, name, cut, caplog):
    project, scans = study
    whole = (project / name).read_bytes()
    (project / name).write_bytes(whole[:500]) if cut else (project / name).unlink()
    assert list(column(project, "state").values()).count("no scan") == 1
    assert str(project / name) in caplog.text
    assert annotate_start(project, scans, count=0).failed == {}
    assert (project / name).read_bytes() == whole and load_dataset(project).faults == []
    assert column(project, "state") == {"a": "accepted", "b": "waiting"}


def test_a_lost_label_is_named_and_restored(study, caplog):
    label = study[0] / "labelsTr" / "a.nii.gz"
    whole = label.read_bytes()
    label.unlink()
    column(study[0], "state")
    assert "`accept` restores them: a" in caplog.text
    assert annotate_accept(study[0], "a").done and label.read_bytes() == whole
