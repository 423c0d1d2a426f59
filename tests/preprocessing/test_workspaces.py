import shutil

import nibabel as nib
import pytest
from annotation_projects import contents
from small_runs import make_project

import vesselseg
from vesselseg.errors import InputError
from vesselseg.trainers.data.planned import open_planned


@pytest.fixture
def sites(tmp_path):
    """Two datasets of one name with one workdir. The first is planned."""
    first, second = (
        make_project(tmp_path / str(at), shape=(32, 32, 24), seed=50 * at, planned=False) for at in (0, 1)
    )
    second.workdir = first.workdir
    first.plan()
    return first, second


def forget_the_owner(project):
    """As release 0.2.0 left a work folder."""
    for name in ("dataset_path.json", "label_fits.json"):
        (project.folder / name).unlink()


@pytest.mark.parametrize("recorded", [True, False])
def test_datasets_of_one_name_get_a_folder_each(sites, recorded):
    first, second = sites
    if not recorded:
        forget_the_owner(first)
    before = contents(first.folder)
    with pytest.raises(InputError, match="has no plan"):
        open_planned(second.dataset, second.workdir)
    own = second.plan().folder
    assert own.name == f"{first.folder.name}_2" and contents(first.folder) == before
    assert [open_planned(one.dataset, one.workdir).workspace.folder for one in sites] == [first.folder, own]
    with pytest.raises(InputError, match=f"{own.name} holds no validated run"):
        vesselseg.compare_runs(second.dataset, workdir=second.workdir)
    shutil.rmtree(first.folder)
    assert second.plan().folder == own


@pytest.mark.parametrize("way", ["moved", "unrecorded", "copied"])
def test_corrected_labels_keep_the_folder_unless_they_are_in_a_copy(sites, tmp_path, way):
    project, folder = sites[0], sites[0].folder
    if way == "unrecorded":
        forget_the_owner(project)
    else:
        bring = shutil.move if way == "moved" else shutil.copytree
        project.dataset = bring(project.dataset, tmp_path / "elsewhere" / project.dataset.name)
    for path in (project.dataset / "labelsTr").iterdir():
        image = nib.load(path)
        nib.save(nib.Nifti1Image(image.get_fdata(), image.affine), path)
    assert (project.plan().folder == folder) == (way != "copied")


def test_runs_are_set_aside_once_all_their_scans_are_replaced(sites):
    first, second = sites
    (first.folder / "run" / "fold_0").mkdir(parents=True)
    first.plan()
    assert (first.folder / "run").exists()
    shutil.copytree(second.dataset, first.dataset, dirs_exist_ok=True)
    first.plan()
    assert [path.parts[-4] for path in first.folder.rglob("fold_0")] == ["replaced"]
