import json
import shutil

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
import slicerio
import tifffile
from annotation_projects import AFFINE, SHAPE, column, contents, tube_scan, voxels_of, write_scans

from vesselseg import annotate_accept, annotate_finish, annotate_start
from vesselseg.annotation.project.editor_files import write_editor_files
from vesselseg.annotation.project.folder import locked, read_project
from vesselseg.annotation.selection.uncertainty import MaskUncertainty, Place
from vesselseg.cli.main import main
from vesselseg.datasets.dataset import load_dataset
from vesselseg.errors import InputError
from vesselseg.geometry.grid import Grid
from vesselseg.io.classes import Labels
from vesselseg.io.formats.nifti import write_nifti
from vesselseg.io.scans import read_scan
from vesselseg.pretrained.draft import Draft, draft


def test_start_covers_the_clusters_or_keeps_to_one(tmp_path):
    scans, project = write_scans(tmp_path, [1, 3, 1, 3, 1, 1, 3]), tmp_path / "project"
    first = annotate_start(project, scans, count=2).done
    clusters = column(project, "cluster")
    assert list(clusters.values()) == [1, 2, 1, 2, 1, 1, 2]
    assert [clusters[case] for case in first] == [1, 2]
    assert (project / "clusters.png").read_bytes().startswith(b"\x89PNG")

    before = contents(project)
    assert annotate_start(project, scans, count=2).done == {}
    assert contents(project) == before
    assert [clusters[case] for case in annotate_start(project, scans, count=3, cluster=2).done] == [2, 2]
    with pytest.raises(InputError, match="Choices: 1, 2, all"):
        annotate_start(project, scans, cluster=3)
    assert annotate_start(project, scans, classes="vessel").failed == {}
    with pytest.raises(InputError, match="--classes"):
        annotate_start(project, scans, classes=["artery", "vein"])


@pytest.mark.parametrize("kind", ["sheared", "tiff", "mhd"])
def test_itk_sees_the_scan_and_both_drafts_on_one_grid(tmp_path, kind):
    scan, truth = tube_scan(0)
    (scans := tmp_path / "scans").mkdir()
    if kind == "sheared":
        write_nifti(scans / "a.nii", scan.voxels, Grid(SHAPE, AFFINE + 0.15 * np.eye(4, k=1) * [0, 0, 1, 0]))
    elif kind == "tiff":
        tifffile.imwrite(scans / "a.tif", scan.voxels.T)
        (scans / "a.json").write_text('{"spacing": [1.2, 1, 1], "unit": "micron"}')
    else:
        sitk.WriteImage(sitk.GetImageFromArray(scan.voxels.T), scans / "a.mhd")
    case_folder = annotate_start(tmp_path / "project", scans, classes=["artery", "vein"]).done["a"]
    shutil.rmtree(scans)

    image, *drafts = (
        sitk.ReadImage(case_folder / f"a{end}") for end in ("_scan.nii.gz", ".seg.nrrd", "_itksnap.nii.gz")
    )
    assert np.array_equal(sitk.GetArrayFromImage(image).T, scan.voxels)
    for one in drafts:
        assert one.GetOrigin() + one.GetSpacing() == pytest.approx(image.GetOrigin() + image.GetSpacing())
        assert one.GetDirection() == pytest.approx(image.GetDirection(), abs=1e-5)
        assert (truth == sitk.GetArrayFromImage(one).T).mean() > 0.98
    segments = slicerio.read_segmentation(str(case_folder / "a.seg.nrrd"), skip_voxels=True)["segments"]
    assert [segment["name"] for segment in segments] == ["artery", "vein", "ignore"]

    drafts[1][0, 0, 0] = 2
    sitk.WriteImage(drafts[1], case_folder / "a_itksnap.nii.gz")
    assert annotate_accept(tmp_path / "project", "a").done["a"].added == 1
    assert load_dataset(tmp_path / "project").faults == []


def test_places_are_listed_in_patient_coordinates(tmp_path):
    doubt = MaskUncertainty(
        uncertainty=0.1, places=[Place(voxel=(6, 12, 10), question="vessel missed?", weight=3)]
    )
    write_editor_files(tmp_path, "a", *tube_scan(0), Labels(names={"vessel": 1, "ignore": 2}), doubt)
    assert list(pd.read_csv(tmp_path / "places.csv").loc[0, "r_mm":"k"]) == [4, 3, 17, 6, 12, 10]
    (point,) = json.loads((tmp_path / "places.mrk.json").read_text())["markups"][0]["controlPoints"]
    in_lps = sitk.ReadImage(tmp_path / "a_scan.nii.gz").TransformIndexToPhysicalPoint((6, 12, 10))
    assert point["position"] == pytest.approx(in_lps)


def test_labels_and_masks_are_taken_in(tmp_path):
    scans, project, grid = write_scans(tmp_path, [1, 1]), tmp_path / "project", Grid(SHAPE, AFFINE)
    mask = np.indices(SHAPE)[0] < 20
    write_nifti(tmp_path / "mask.nii.gz", mask, grid)
    write_nifti(tmp_path / "labels" / "a.nii.gz", tube_scan(0)[1] * 255, grid)
    assert list(
        annotate_start(project, scans, labels=tmp_path / "labels", masks=tmp_path / "mask.nii.gz").done
    ) == ["b"]
    assert column(project, "origin") == {"a": "imported", "b": "built-in"}
    assert np.array_equal(voxels_of(project / "labelsTr" / "a.nii.gz"), np.where(mask, tube_scan(0)[1], 2))
    drafted = voxels_of(project / "to_correct" / "b" / "b.seg.nrrd")
    assert drafted[mask].any() and not drafted[~mask].any()
    dataset = load_dataset(project)
    assert (dataset.faults, dataset.labels.ignore, dataset.cases["b"].label) == ([], 2, None)


@pytest.mark.parametrize("names", [{"vessel": 255}, {"ignore": 1, "vessel": 300}])
def test_any_class_numbers_are_kept(tmp_path, names):
    scans, project, number = write_scans(tmp_path, [1, 1]), tmp_path / "project", names["vessel"]
    truth = tube_scan(0)[1] * np.uint16(number)
    write_nifti(tmp_path / "labels" / "a.nii.gz", truth, Grid(SHAPE, AFFINE))
    (tmp_path / "dataset.json").write_text(json.dumps({"channel_names": ["MRA"], "labels": names}))
    annotate_start(project, scans, labels=tmp_path / "labels")
    assert annotate_accept(project, "b").done["b"].origin == "reviewed"
    final = annotate_finish(project).done
    assert np.array_equal(read_scan(final["a"]).voxels, truth)
    assert np.unique(read_scan(final["b"]).voxels).tolist() == [0, number]


def test_a_brain_mask_is_made_only_for_the_cases_in_hand(tmp_path, monkeypatch):
    mask = np.indices(SHAPE)[0] >= 8
    monkeypatch.setattr("vesselseg.classical.brain.brain_mask", lambda scan: mask)
    project = tmp_path / "project"
    annotate_start(project, write_scans(tmp_path), cases=["c"], brain_mask="classical")
    annotate_accept(project, "c")
    assert np.array_equal(voxels_of(project / "labelsTr" / "c.nii.gz") != 2, mask)
    assert [path.name for path in project.glob("brain_masks/*")] == ["c.nii.gz"]


def test_a_filters_masks_are_not_imported_as_labels(tmp_path):
    scans = write_scans(tmp_path, [1])
    draft(scans, tmp_path / "drafts")
    outcome = annotate_start(tmp_path / "project", scans, labels=tmp_path / "drafts", count=0)
    assert "not a person's label" in outcome.failed["a"]
    assert not any(tmp_path.glob("project/labelsTr/*"))


def test_bad_scans_cost_only_themselves(tmp_path, capsys):
    scans, project = write_scans(tmp_path), tmp_path / "my project"
    (scans / "cut.nii.gz").write_bytes((scans / "a.nii.gz").read_bytes()[:900])
    write_nifti(scans / "metres.nii.gz", tube_scan(9)[0].voxels, Grid(SHAPE, np.diag([500.0, 500, 600, 1])))

    assert main(["annotate", "start", project, "-i", scans, "--case", "b"]) == 1
    printed = capsys.readouterr()
    assert "error: cut:" in printed.err and "error: metres:" in printed.err
    assert f"vesselseg annotate accept '{project}' b" in printed.out
    assert list(load_dataset(project).cases) == list(read_project(project).state.cases) == list("abcd")

    shutil.copyfile(scans / "d.nii.gz", scans / "a.nii.gz")
    assert "another scan of this name" in annotate_start(project, scans / "a.nii.gz", count=0).failed["a"]


def test_a_project_that_took_in_no_scan_can_only_be_started(tmp_path, capsys):
    (tmp_path / "a.nii").write_text("no scan")
    assert main(["annotate", "start", tmp_path / "project", "-i", tmp_path / "a.nii"]) == 2
    assert main(["annotate", "finish", tmp_path / "project"]) == 2
    assert "holds no scan yet" in capsys.readouterr().err
    assert list(annotate_start(tmp_path / "project", write_scans(tmp_path, [1]), modality="CT").done) == ["a"]


def test_a_busy_or_foreign_folder_is_refused(tmp_path, monkeypatch):
    scans, project = write_scans(tmp_path, [1]), tmp_path / "project"
    with pytest.raises(InputError, match="holds other files"):
        annotate_start(scans, scans)
    with pytest.raises(InputError, match="not an annotation project"):
        annotate_accept(scans, "a")
    project.mkdir()
    monkeypatch.setattr("vesselseg.annotation.project.folder._PATIENCE_SECONDS", 0)
    with locked(project), pytest.raises(InputError, match="Another command"):
        annotate_start(project, scans)


def test_start_drafts_on_the_device_that_is_asked_for(tmp_path, monkeypatch):
    devices = []

    def draft_scan(scan, *, device, **_):
        devices.append(device)
        return Draft(np.zeros(scan.grid.shape, np.uint8), np.zeros(scan.grid.shape), scan.grid)

    monkeypatch.setattr("vesselseg.annotation.drafting.draft_scan", draft_scan)
    assert (
        main(["annotate", "start", tmp_path / "p", "-i", write_scans(tmp_path, [1]), "--device", "cpu"]) == 0
    )
    assert devices == ["cpu"]
