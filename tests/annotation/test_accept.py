import json
import shutil

import numpy as np
import pytest
import SimpleITK as sitk
from annotation_projects import SHAPE, column, contents, edited_draft, save_in_editor, voxels_of, write_scans

from vesselseg import annotate_accept, annotate_start, annotate_status
from vesselseg.cli.main import main
from vesselseg.datasets.dataset import load_dataset
from vesselseg.errors import InputError
from vesselseg.io.files import write_text
from vesselseg.io.formats.nifti import write_nifti
from vesselseg.io.scans import read_grid

SLICER, ITK_SNAP = "a.seg.nrrd", "a_itksnap.nii.gz"
CORNER, OTHER_CORNER = (0, 0, 0), (27, 23, 19)


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    root = tmp_path_factory.mktemp("started")
    annotate_start(root / "project", write_scans(root), cases=["a", "b"])
    return root / "project"


@pytest.fixture
def project(started, tmp_path):
    return shutil.copytree(started, tmp_path / "moved")


def label(project):
    return voxels_of(project / "labelsTr" / "a.nii.gz")


def edit(project, name, *voxels):
    return save_in_editor(project, "a", edited_draft(project, "a", *voxels), name)


@pytest.mark.parametrize("name", [SLICER, ITK_SNAP, "Segmentation.seg.nrrd", "scene/Data/a.seg.nrrd"])
def test_the_edited_file_is_found_and_counts_only_once_accepted(project, name):
    edit(project, "saved unchanged.nii")
    edit(project, name, CORNER)
    assert column(project, "state") == {"a": "edited", "b": "handed out", "c": "waiting", "d": "waiting"}
    assert not any((project / "labelsTr").iterdir())
    before = contents(project / "to_correct")

    assert annotate_accept(project, ["a", "b"]).done["a"].source == name
    assert np.array_equal(label(project), edited_draft(project, "a", CORNER))
    assert column(project, "origin") == {"a": "corrected", "b": "reviewed", "c": "", "d": ""}
    assert contents(project / "to_correct") == before
    first = annotate_status(project).rounds.iloc[0]
    assert (first.accepted, first.added, first.removed) == (2, 1, 0)
    assert first.correction == pytest.approx(1 / (2 * int(label(project).sum()) - 1) / 2)
    dataset = load_dataset(project)
    assert (dataset.faults, [name for name, case in dataset.cases.items() if case.label]) == ([], ["a", "b"])


@pytest.mark.parametrize("name", [SLICER, ITK_SNAP])
@pytest.mark.parametrize("share", [0, 0.3, 0.6, 0.99])
def test_a_file_saved_half_way_is_no_label(project, name, share):
    path = edit(project, name, CORNER)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    assert name in annotate_accept(project, "a").failed["a"]
    assert not any((project / "labelsTr").iterdir())


@pytest.mark.parametrize(
    "name",
    ["a.mrb", "a.vtk", "old/a.mgz", "b.seg.nrrd", "a_scan.nii.gz", "../a.seg.nrrd", "../../Segmentation.nii"],
)
def test_a_correction_that_is_not_read_is_named_and_the_draft_is_no_label(project, name):
    path = edit(project, name, CORNER)
    assert path.name in annotate_accept(project, "a").failed["a"]
    assert not any((project / "labelsTr").iterdir())
    assert annotate_accept(project, "a", file=project / "to_correct" / "a" / ITK_SNAP).done


@pytest.mark.parametrize("name", ["a.img", "a.nhdr", "a.mhd"])
def test_a_header_with_its_voxels_is_one_correction(project, name):
    case_folder = project / "to_correct" / "a"
    image = sitk.ReadImage(case_folder / ITK_SNAP)
    image[CORNER] = 1
    sitk.WriteImage(image, case_folder / name)
    assert annotate_accept(project, "a").done["a"].added == 1


def test_notes_and_other_cases_files_are_no_corrections(project):
    for name in ("a/notes.txt", "a/view.PNG", "a/scene.mrml", "a/.hidden/x", "b_fixed.nii.gz"):
        write_text(project / "to_correct" / name, "text")
    assert annotate_accept(project, "a").done["a"].origin == "reviewed"


def test_two_edited_files_need_a_choice(project):
    edit(project, SLICER, CORNER)
    chosen = edit(project, ITK_SNAP, OTHER_CORNER)
    assert "both edited" in annotate_accept(project, "a").failed["a"]
    annotate_accept(project, "a", file=chosen)
    assert annotate_accept(project, "a").done["a"].source == ITK_SNAP
    edit(project, SLICER, CORNER, (1, 0, 0))  # it still lacks the accepted edit
    assert "both edited" in annotate_accept(project, "a").failed["a"]
    assert (label(project)[CORNER], label(project)[OTHER_CORNER]) == (0, 1)


def test_a_second_accept_keeps_the_first_label_and_its_region(project):
    edit(project, SLICER, CORNER)
    assert main(["annotate", "accept", project, "a", "--box", 0, 0, 0, 13, 23, 19]) == 0
    first = label(project)
    edit(project, SLICER, CORNER, (1, 0, 0))
    assert annotate_accept(project, "a").done["a"].checked_share == 0.5
    assert label(project)[1, 0, 0] == 1 and (label(project)[14:] == 2).all()
    (kept,) = (project / "history" / "a").glob("label_*")
    assert np.array_equal(voxels_of(kept), first)
    assert annotate_accept(project, "a", whole=True).done["a"].checked_share == 1


def test_a_label_edited_within_the_dataset_is_not_replaced(project):
    annotate_accept(project, "a")
    path = project / "labelsTr" / "a.nii.gz"
    write_nifti(path, edited_draft(project, "a", CORNER), read_grid(path))
    assert "edited in place" in annotate_accept(project, "a").failed["a"]
    assert annotate_accept(project, "a", file=path).done["a"].origin == "corrected"
    assert label(project)[CORNER] == 1


@pytest.mark.parametrize("way", ["roi", "ignore", "mask"])
def test_the_unchecked_rest_is_ignored(project, way):
    checked, drafted, regions = np.zeros(SHAPE, bool), edited_draft(project, "a"), []
    checked[2:11, 4:21, 5:16] = True
    if way == "roi":  # the voxel (6, 12, 10) lies at R 4, A 3, S 17
        roi = {"type": "ROI", "coordinateSystem": "LPS", "center": [-4, -3, 17], "size": [4.5, 8.5, 6.6]}
        (project / "to_correct" / "a" / "R.mrk.json").write_text(json.dumps({"markups": [roi]}))
    elif way == "ignore":
        save_in_editor(project, "a", np.where(checked, drafted, 2), SLICER)
    else:
        regions = [save_in_editor(project, "a", checked, "region.nii.gz")]
    accepted = annotate_accept(project, "a", regions=regions).done["a"]
    assert np.array_equal(label(project), np.where(checked, drafted, 2))
    assert (accepted.origin, accepted.checked_share) == ("reviewed", checked.mean())


def test_wrong_calls_say_what_to_do(project):
    assert "not handed out" in annotate_accept(project, "c").failed["c"]
    save_in_editor(project, "a", np.full(SHAPE, 2, np.uint8), ITK_SNAP)
    assert "All of it would be ignored" in annotate_accept(project, "a").failed["a"]
    with pytest.raises(InputError, match="Did you mean a"):
        annotate_accept(project, "aa")
    with pytest.raises(InputError, match="one at a time"):
        annotate_accept(project, ["a", "b"], boxes=[[0, 0, 0, 5, 5, 5]])
    state = project / "project.json"
    state.write_text(state.read_text().replace('"format_version": 1', '"format_version": 2'))
    with pytest.raises(InputError, match="format_version"):
        annotate_accept(project, "a")
