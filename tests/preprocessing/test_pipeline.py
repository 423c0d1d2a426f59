import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import nibabel as nib
import numpy as np
import pytest
from small_runs import edit_json, make_project

from vesselseg import InputError
from vesselseg.cli.main import main
from vesselseg.preprocessing.cache import open_entry
from vesselseg.preprocessing.targets import CORE_BIT, vessels_in
from vesselseg.trainers.data.planned import open_planned


@pytest.fixture
def project(tmp_path):
    return make_project(tmp_path, labelled=3, unlabelled=1, shape=(32, 36, 28))


def written_at(project):
    return {path.stem: path.stat().st_mtime_ns for path in (project.folder / "cache").iterdir()}


def rewrite(path, change=lambda voxels: voxels, scale=1):
    image = nib.load(path)
    affine = image.affine @ np.diag([scale, scale, scale, 1])
    nib.save(nib.Nifti1Image(change(np.asarray(image.dataobj)), affine), path)


def test_the_cache_is_plain_npz_and_maps_to_the_same_arrays(project):
    path = project.folder / "cache" / "mra_000.npz"
    mapped, loaded = open_entry(path), np.load(path)
    label = nib.load(project.dataset / "labelsTr" / "mra_000.nii.gz").get_fdata().T
    assert mapped.image.dtype == np.float16 and not mapped.image.flags.owndata
    assert np.array_equal(mapped.image, loaded["image"])
    assert np.array_equal(vessels_in(mapped.codes), label)
    assert (mapped.codes[tuple(mapped.centreline.T)] == 1 + CORE_BIT).all()


def test_only_what_changed_is_redone(project):
    before, splits = written_at(project), (project.folder / "splits_final.json").read_text()
    rewrite(project.dataset / "labelsTr" / "mra_001.nii.gz", lambda voxels: voxels[::-1])
    for folder, ending in (("imagesTr", "_0000.nii.gz"), ("labelsTr", ".nii.gz")):
        shutil.copy(project.dataset / folder / f"mra_000{ending}", project.dataset / folder / f"new{ending}")
    with pytest.raises(InputError, match="no longer matches the cache, for new"):
        project.train()
    project.plan()
    assert {name for name, time in written_at(project).items() if time != before.get(name)} == {
        "mra_001",
        "new",
    }
    assert (project.folder / "splits_final.json").read_text() == splits


def test_a_copy_of_dataset_and_cache_needs_no_new_cache(project, tmp_path):
    copy = type(project)(
        shutil.copytree(project.dataset, tmp_path / "copy" / project.dataset.name), project.workdir
    )
    before = written_at(project)
    copy.train("all", steps=1, settings={"calibrate": False})
    copy.plan()
    assert written_at(project) == before


def test_an_entry_that_windows_keeps_mapped_is_written_beside_it(project, monkeypatch):
    mapped, unlink = project.folder / "cache" / "mra_000.npz", Path.unlink

    def as_on_windows(path, **options):
        if path == mapped:
            raise PermissionError
        unlink(path, **options)

    before = mapped.read_bytes()
    rewrite(project.dataset / "labelsTr" / "mra_000.nii.gz", lambda voxels: voxels[::-1])
    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", as_on_windows)
        project.plan()
    codes = open_planned(project.dataset, project.workdir).store.get("mra_000").codes
    assert mapped.read_bytes() == before
    assert np.array_equal(vessels_in(codes), vessels_in(open_entry(mapped).codes)[..., ::-1])
    project.plan()
    assert len(list(project.folder.rglob("mra_000.npz"))) == 1


def test_copies_of_a_scan_are_named_and_share_their_folds(project, caplog):
    for folder, ending in (("imagesTr", "_0000"), ("labelsTr", "")):
        image = nib.load(project.dataset / folder / f"mra_000{ending}.nii.gz")
        nib.save(image.slicer[::-1], project.dataset / folder / f"twin{ending}.nii")
    splits = project.folder / "splits_final.json"
    splits.write_text(json.dumps([{"train": ["twin", "mra_001", "mra_002"], "val": ["mra_000"]}]))
    project.plan()
    assert "mra_000, twin are duplicates of one scan, so fold 0 trains and validates" in caplog.text
    splits.unlink()
    held_out = sorted(fold["val"] for fold in project.plan().splits)
    assert held_out == [["mra_000", "twin"], ["mra_001"], ["mra_002"]]


def test_a_label_that_does_not_fit_is_named_on_every_run(project, caplog):
    rewrite(project.dataset / "labelsTr" / "mra_001.nii.gz", lambda voxels: np.roll(voxels, 4, 1))
    for _ in range(2):
        caplog.clear()
        project.plan()
        assert [text[:32] for text in caplog.messages if "Its" in text] == [
            "mra_001: Its label looks shifted"
        ]


def test_a_damaged_entry_is_written_again(project):
    path = project.folder / "cache" / "mra_000.npz"
    content = path.read_bytes()
    path.write_bytes(content[:999])
    project.plan()
    assert path.stat().st_size == len(content)


def test_an_edited_plan_is_kept_and_its_cost_to_the_labels_is_told(project, capsys):
    plan = project.folder / "plans.json"
    edit_json(plan, lambda content: content["preprocessing"].update(spacing_mm=[1.2, 1.2, 1.2]))
    plan.write_text(plan.read_text(), encoding="utf-16")
    assert main(["plan-and-preprocess", "-d", project.dataset, "--workdir", project.workdir]) == 0
    entry = open_entry(project.folder / "cache" / "mra_000.npz")
    assert entry.info.spacing_mm == pytest.approx([1.2] * 3, rel=0.05)
    assert entry.info.round_trip.dice < 0.9
    printed = capsys.readouterr().out
    assert "3 labels are resampled" in printed and "vesselseg train" in printed
    assert project.plan(replan=True).plan.preprocessing.spacing_mm[0] < 1
    assert "1.2" in next(project.folder.glob("replaced/*/plans.json")).read_text("utf-16")


def test_a_wrong_field_of_the_plan_is_named(project):
    edit_json(project.folder / "plans.json", lambda content: content.update(batchsize=3))
    with pytest.raises(
        InputError, match=r"batchsize: Extra inputs are not permitted\. Did you mean batch_size"
    ):
        project.plan()


def test_every_fault_is_listed_in_one_run(project):
    images, labels = project.dataset / "imagesTr", project.dataset / "labelsTr"
    (images / "mra_000_0000.nii.gz").write_bytes(b"")
    rewrite(labels / "mra_001.nii.gz", lambda voxels: voxels * 7)
    rewrite(project.dataset / "imagesUn" / "mra_un_000_0000.nii.gz", scale=1000)
    shutil.copy(labels / "mra_002.nii.gz", labels / "orphan.nii.gz")
    shutil.copy(images / "mra_002_0000.nii.gz", project.dataset / "imagesUn" / "sound_0000.nii.gz")
    with pytest.raises(InputError, match="has 4 faults") as error:
        project.plan()
    for cause in ("is empty", "not declared: 7", "mra_un_000: Its spacing", "orphan"):
        assert cause in str(error.value)


def test_too_little_disk_is_said_before_caching(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(InputError, match="The cache needs"):
        make_project(tmp_path)
    assert not list(tmp_path.rglob("*.npz"))


def test_a_stale_split_is_refused(project):
    (project.folder / "splits_final.json").write_text(json.dumps([{"train": ["gone"], "val": ["mra_000"]}]))
    with pytest.raises(InputError, match="gone"):
        project.plan()
