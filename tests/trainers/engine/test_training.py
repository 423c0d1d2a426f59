import json
import os
import shutil
import signal
import sys
import threading

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import torch
from filelock import FileLock
from small_runs import dice, edit_json, make_project, same_weights

import vesselseg
from vesselseg import InputError
from vesselseg.cli.main import main
from vesselseg.inference.model_file import read_card
from vesselseg.trainers.base import Trainer
from vesselseg.trainers.unet import UNetTrainer

QUICK = {"calibrate": False}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return make_project(tmp_path_factory.mktemp("training"), labelled=2, unlabelled=1, shape=(40, 40, 32))


def test_training_learns_and_validates_on_held_out_cases(trained):
    folder = trained.result.folder
    assert trained.result.scores["Dice"] > 0.7
    log = pd.read_csv(folder / "log.csv")
    assert log["step"].iloc[-1] == 120 and log["loss"].iloc[-1] < log["loss"].iloc[0] / 2
    assert (folder / "progress.png").read_bytes().startswith(b"\x89PNG")
    [case] = json.loads((trained.folder / "splits_final.json").read_text())[0]["val"]
    mask = nib.load(folder / "validation" / f"{case}.nii.gz").get_fdata()
    label = nib.load(trained.dataset / "labelsTr" / f"{case}.nii.gz").get_fdata()
    assert dice(mask, label) == pytest.approx(trained.result.scores["Dice"])


def test_hessnet_learns(project):
    [fold] = project.train(trainer="HessNetTrainer", steps=120, settings={"patch_size": [16, 16, 16]})
    assert fold.scores["Dice"] > 0.5
    assert read_card(fold.folder / "model.safetensors").parameters == 6630


@pytest.mark.parametrize(("steps", "decays"), [(2, [0.01] * 4 + [0]), (3, [5.0] * 4 + [0])])
def test_weight_decay_rises_only_past_the_default_budget(project, monkeypatch, steps, decays):
    monkeypatch.setattr(Trainer, "budget", lambda *_: 2)
    settings = QUICK | {"adversarial": "2d"}
    [fold] = project.train("all", trainer="DiCoTrainer", name=f"long {steps}", steps=steps, settings=settings)
    optimizers = torch.load(fold.folder / "checkpoint.pt")["optimizers"]  # the last is the discriminator's
    assert [one["param_groups"][0]["weight_decay"] for one in optimizers] == pytest.approx(decays)


@pytest.mark.skipif(
    threading.current_thread() is not threading.main_thread(), reason="signals need the main thread"
)
@pytest.mark.parametrize(
    ("trainer", "stop"),
    [("UNetTrainer", signal.SIGTERM), ("DiCoTrainer", signal.SIGINT), ("MeanTeacherTrainer", signal.SIGTERM)],
)
def test_a_stopped_run_resumes_to_the_weights_of_an_unbroken_one(project, monkeypatch, trainer, stop):
    options = {"trainer": trainer, "steps": 7, "seed": 3, "settings": QUICK | {"forget_after": 1}}
    [unbroken] = project.train("all", **options)
    transforms = Trainer.supervised
    calls = iter(range(999))

    def interrupted(self, logits, codes):
        if next(calls) == 3:
            signal.raise_signal(stop)
        return transforms(self, logits, codes)

    monkeypatch.setattr(Trainer, "supervised", interrupted)
    with pytest.raises(KeyboardInterrupt):
        project.train("all", name=f"stopped {trainer}", **options)
    assert 0 < torch.load(project.folder / f"stopped {trainer}" / "fold_all" / "checkpoint.pt")["step"] < 7
    with pytest.raises(InputError, match="seed was 3, and is now 4"):
        project.train("all", name=f"stopped {trainer}", **options | {"seed": 4})
    [resumed] = project.train("all", name=f"stopped {trainer}", **options)
    assert same_weights(resumed.folder, unbroken.folder)


def test_a_finished_model_is_replaced_only_when_asked(project, monkeypatch):
    model = project.train("all", name="kept", steps=2, settings=QUICK)[0].folder / "model.safetensors"
    before = model.read_bytes()
    project.train("all", name="kept", steps=2, settings=QUICK)
    with pytest.raises(InputError, match=r"steps was 2, and is now 3.*--overwrite"):
        project.train("all", name="kept", steps=3, settings=QUICK)
    with pytest.raises(InputError, match="multiple of"):
        project.train("all", name="kept", settings={"patch_size": [9, 9, 9]}, overwrite=True)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("vesselseg.trainers.engine.fold.save_model", lambda *_: 1 / 0)
        project.train("all", name="kept", steps=3, settings=QUICK, overwrite=True)
    assert model.read_bytes() == before and pd.read_csv(model.with_name("log.csv"))["step"].max() == 2
    project.train("all", name="kept", steps=3, settings=QUICK)  # resumes
    assert model.read_bytes() != before and pd.read_csv(model.with_name("log.csv"))["step"].max() == 3


def test_a_budget_in_minutes_ends_training(project):
    [fold] = project.train("all", name="timed", minutes=1e-6, settings=QUICK)
    assert pd.read_csv(fold.folder / "log.csv")["step"].tolist() == [1]


def test_fine_tuning_starts_from_the_given_model(trained, tmp_path):
    project = make_project(tmp_path, seed=5)
    [tuned] = project.train(steps=2, init=trained.result.folder, settings=QUICK)
    assert tuned.scores["Dice"] > 0.6
    with pytest.raises(InputError, match="is not the one to be trained"):
        project.train(trainer="HessNetTrainer", init=trained.result.folder)


def test_a_loss_that_is_no_number_stops_training_and_writes_no_model(project):
    class Diverging(UNetTrainer):
        def loss(self, comparison):
            return super().loss(comparison) * float("nan")

    with pytest.raises(InputError, match="no longer a number"):
        project.train(trainer=Diverging, steps=3)
    assert not [path for path in (project.folder / "Diverging" / "fold_0").iterdir() if path.name[0] != "."]


def test_one_fold_is_not_trained_twice_at_once(project):
    with (
        FileLock(project.folder / "busy" / "fold_0" / ".lock0"),
        pytest.raises(InputError, match="Another process"),
    ):
        project.train(name="busy")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-tr", "hesnettrainer"], "Did you mean HessNetTrainer?"),
        (["--set", "learningrate=1"], "Did you mean learning_rate?"),
        (["--steps", "0"], "steps"),
        (["patch_size=8,8,8"], "Make it larger"),
        (["--name", "../x"], "cannot be named"),
        (["--device", "cuda:99"], "Use --device cpu"),
        (["--set", "labelled_cases=5"], "only 1 cases"),
    ],
)
def test_a_wrong_call_says_what_is_wrong(project, capsys, words, message):
    assert main(project.train_words(*words)) == 2
    assert message in capsys.readouterr().err


def test_two_channels_classes_with_gaps_and_ignored_voxels(tmp_path):
    """The second channel alone tells the classes apart, and the ignored half hides wrong labels."""
    project = make_project(tmp_path, sided=True, planned=False)
    names = {"background": 0, "artery": 3, "vein": 300, "ignore": 301}
    edit_json(
        project.dataset / "dataset.json",
        lambda content: content.update(labels=names, channel_names={"0": "MRA", "1": "phase"}),
    )
    for path in (project.dataset / "labelsTr").iterdir():
        image = nib.load(path)
        sides = np.asarray(image.dataobj)
        numbers = np.array([0, 3, 300], np.uint16)[sides]
        numbers[:, :, :10] = 301
        nib.save(nib.Nifti1Image(numbers, image.affine), path)
        phase = nib.Nifti1Image(np.array([0, 1, -1], np.int16)[sides], image.affine)
        nib.save(phase, project.dataset / "imagesTr" / path.name.replace(".nii", "_0001.nii"))
    project.plan()
    [fold] = project.train(steps=80)
    [mask] = (fold.folder / "validation").glob("*.nii.gz")
    assert set(np.unique(nib.load(mask).dataobj)) == {0, 3, 300}
    assert fold.scores["Dice"] > 0.7


def test_scans_of_one_slice_in_plain_folders(tmp_path):
    source = make_project(tmp_path / "source", planned=False).dataset
    for old, new in (("imagesTr", "images"), ("labelsTr", "labels")):
        (tmp_path / "flat" / new).mkdir(parents=True)
        for path in (source / old).iterdir():
            image = nib.load(path)
            flat = nib.Nifti1Image(np.asarray(image.dataobj)[:, :, 12:20].max(2, keepdims=True), image.affine)
            nib.save(flat, tmp_path / "flat" / new / path.name.replace("_0000", ""))
    plan = vesselseg.plan_and_preprocess(tmp_path / "flat", workdir=tmp_path / "work", modality="MRA").plan
    assert plan.patch_size[0] == 1
    assert vesselseg.train(tmp_path / "flat", 0, workdir=tmp_path / "work", steps=60)[0].scores["Dice"] > 0.4


@pytest.mark.skipif(sys.platform != "linux", reason="other systems take only Unicode file names")
def test_odd_case_names_survive_from_planning_to_validation(tmp_path):
    project = make_project(tmp_path, planned=False, shape=(32, 32, 32))
    names = {"mra_000": os.fsdecode(b"M\xfcller [1].v2"), "mra_001": "=頭 *"}
    for path in list(project.dataset.glob("*Tr/*")):
        path.rename(path.with_name(names[path.name[:7]] + path.name[7:]))
    assert sorted(project.plan().labelled) == sorted(names.values())
    folds = project.train([0, 1], steps=1, settings=QUICK)
    masks = [path.name for fold in folds for path in fold.folder.glob("validation/*.nii.gz")]
    assert sorted(masks) == sorted(f"{name}.nii.gz" for name in names.values())


def test_compare_ranks_runs_on_the_cases_that_all_validated(trained, tmp_path, capsys):
    project = type(trained)(trained.dataset, shutil.copytree(trained.workdir, tmp_path / "work"))
    project.train([0, 1], name="untrained", steps=1, settings=QUICK)
    table = vesselseg.compare_runs(project.dataset, workdir=project.workdir)
    assert table[["run", "folds", "cases"]].to_numpy().tolist() == [
        ["UNetTrainer", 1, 1],
        ["untrained", 2, 1],
    ]
    assert table["Dice"][0] == pytest.approx(trained.result.scores["Dice"])
    assert main(["compare", project.dataset, "--workdir", project.workdir]) == 0
    assert f"-m {project.folder / 'UNetTrainer'}\n" in capsys.readouterr().out
