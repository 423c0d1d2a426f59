import shutil
from contextlib import suppress
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from annotation_projects import (
    QUICK,
    SHAPE,
    column,
    contents,
    edited_draft,
    quick,
    save_in_editor,
    voxels_of,
    write_scans,
)
from scipy.ndimage import binary_erosion
from small_runs import dice

from vesselseg import (
    annotate_accept,
    annotate_finish,
    annotate_next,
    annotate_start,
    annotate_status,
    draft_scan,
    load_model,
    predict,
)
from vesselseg.annotation.advice import next_steps
from vesselseg.annotation.editor.sources import ProjectSource
from vesselseg.annotation.project.folder import read_project
from vesselseg.annotation.project.state import Round, Training
from vesselseg.classical.regions import Regions
from vesselseg.cli.main import main
from vesselseg.datasets.dataset import load_dataset
from vesselseg.errors import InputError
from vesselseg.inference.model import Prediction
from vesselseg.inference.model_file import read_card
from vesselseg.io.formats.nifti import write_nifti
from vesselseg.io.scans import read_grid
from vesselseg.io.stamps import content_digest
from vesselseg.postprocessing.pipeline import Postprocessing
from vesselseg.preprocessing.pipeline import plan_and_preprocess
from vesselseg.trainers.engine.training import train


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """After one round: half of a is accepted, b is edited but not accepted, and one more is handed out."""
    root = tmp_path_factory.mktemp("loop")
    project = root / "project"
    annotate_start(project, write_scans(root, [1] * 6), cases=["a", "b"])
    for path in (root / "truth").iterdir():  # thinner than the built-in model draws them
        write_nifti(path, binary_erosion(voxels_of(path), border_value=1), read_grid(path))
    for action in (annotate_next, annotate_finish):
        with pytest.raises(InputError, match="ccept"):
            action(project)
    corrected = voxels_of(root / "truth" / "a.nii.gz").copy()
    corrected[0, 0, 0] = 1
    save_in_editor(project, "a", corrected, "a.seg.nrrd")
    save_in_editor(project, "b", edited_draft(project, "b", (0, 0, 0)), "b.seg.nrrd")
    annotate_accept(project, "a", boxes=[[0, 0, 0, 13, 23, 19]])
    annotate_next(project, count=1, candidates=3, steps=60, settings=QUICK)
    return root


@pytest.fixture
def project(root, tmp_path):
    return shutil.copytree(root / "project", tmp_path / "moved and renamed")


def test_next_learns_from_accepted_labels_and_hands_out_a_models_draft(root, project, capsys):
    opened = read_project(project)
    (case,) = opened.batch()
    assert list(opened.state.rounds[0].labels) == ["a"]
    assert len(list(project.glob("work/predictions/*.nii.gz"))) == 3
    assert column(project, "origin")[case] == "model"
    drafted, truth = (
        voxels_of(opened.case_folder(case) / f"{case}.seg.nrrd"),
        voxels_of(root / "truth" / f"{case}.nii.gz"),
    )
    assert dice(drafted, truth) > dice(draft_scan(opened.scan(case)).mask, truth) + 0.03

    assert (opened.case_folder(case) / "places.csv").exists()

    before = contents(project)
    assert main(["annotate", "next", project, "-n", 1]) == main(["annotate", "status", project]) == 0
    assert contents(project) == before
    assert "not accepted, so they are not used: b" in capsys.readouterr().err


def test_later_rounds_fine_tune_a_network_that_fits(project):
    before = contents(project / "to_correct")
    annotate_accept(project, "b")
    annotate_next(project, count=0, **quick("MeanTeacherTrainer"))
    annotate_next(project, cases=["f", "b"], **quick())
    rounds = read_project(project).state.rounds
    assert [(len(one.labels), one.fine_tuned) for one in rounds] == [(1, False), (2, True), (2, False)]
    assert before.items() <= contents(project / "to_correct").items()


def test_a_worse_model_neither_drafts_nor_is_built_on(project, capsys):
    words = ["--steps", 1, "--set", "patch_size=16,16,16", "calibrate=false"]
    assert main(["annotate", "next", project, "-n", 1, "--init", "none", *words]) == 0
    assert "The drafts come from the round_1 model" in capsys.readouterr().out
    opened = read_project(project)
    assert not read_card(opened.model(2)).training["built_in_start"]
    assert list(annotate_status(project).rounds.model) == ["built-in", "round_1", "round_1"]
    asked = opened.waiting()[0]
    annotate_start(project, opened.scan(asked), cases=[asked])
    for case in (opened.batch()[0], asked):
        expected = load_model(opened.model(1)).predict(opened.scan(case)).mask
        assert np.array_equal(voxels_of(opened.draft(case)), expected)

    annotate_next(project, count=0, **quick("UNetTrainer"))
    assert read_card(opened.model(3)).training["init"] == content_digest(opened.model(1))


def test_the_built_in_model_drafts_and_finishes_until_another_beats_it(tmp_path):
    project, scans = tmp_path / "project", write_scans(tmp_path, [-1, -1, -1])
    annotate_start(project, scans, cases=["a"], dark=True, modality="MRA")
    annotate_accept(project, "a")
    annotate_next(project, cases=["b"], **quick())
    final = annotate_finish(project).done["c"]
    for case, mask in (("b", read_project(project).draft("b")), ("c", final)):
        expected = draft_scan(scans / f"{case}.nii.gz", dark=True).mask
        assert expected.any() and np.array_equal(voxels_of(mask), expected)
    assert column(project, "origin")["b"] == "built-in"
    assert list(pd.read_csv(final.parent / "origins.csv").rest_by_model[1:]) == ["built-in"] * 2


def test_training_never_sees_the_part_that_models_are_compared_on(project):
    opened = read_project(project)
    slab = opened.state.rounds[0].kept_out["a"]
    annotate_accept(project, "b")
    annotate_next(project, count=0, **quick("UNetTrainer"))
    last = read_project(project).state.rounds[-1]
    assert last.kept_out["a"] == slab and list(last.kept_out) == ["a", "b"]
    view = load_dataset(opened.work / "cases")
    for case, slab in last.kept_out.items():
        label, trained_on = voxels_of(opened.label(case)).copy(), voxels_of(view.cases[case].label)
        drafted = load_model(opened.model(2)).predict(opened.scan(case)).mask
        expected = 1 - dice((drafted * (label != 2))[slab.box], label[slab.box] == 1)
        assert last.corrections[2][case] == pytest.approx(expected)
        assert 0.1 < (label[slab.box] == 1).sum() / (label == 1).sum() < 0.3
        label[slab.box] = 2
        assert np.array_equal(trained_on, label)


def test_a_project_whose_model_has_learnt_every_label_still_keeps_the_better_model(project, caplog):
    opened = read_project(project)
    opened.state.rounds[0] = Round(training=Training(), labels=opened.label_digests(), fine_tuned=False)
    opened.save()
    annotate_next(project, count=0, init="none", **quick("UNetTrainer"))
    last = read_project(project).state.rounds[-1]
    assert (last.kept_out, last.drafted_by) == ({}, 1) and "flatters" in caplog.text


def test_a_lost_model_holds_no_round_up(project, caplog):
    read_project(project).model(1).unlink()
    annotate_next(project, count=0, **quick("UNetTrainer"))
    assert read_project(project).state.rounds[-1].corrections.keys() == {0, 2}
    assert "round_1 model is left out" in caplog.text


def test_finish_fills_in_but_the_dataset_holds_only_peoples_labels(root, project, tmp_path):
    label = voxels_of(project / "labelsTr" / "a.nii.gz")
    assert main(["annotate", "finish", project]) == 0
    final = voxels_of(project / "final" / "a.nii.gz")
    assert np.array_equal(final[:14], label[:14]) and final[0, 0, 0] == 1
    assert final[14:].max() == 1
    origins = pd.read_csv(project / "final" / "origins.csv")
    assert list(origins.origin) == ["corrected", *["model"] * 5]
    assert list(origins.checked_share) == [0.5, 0, 0, 0, 0, 0]
    assert list(column(project, "state").values()).count("finished") == 3
    assert "Every case has a mask" in next_steps(project)
    assert "not a person's" in annotate_accept(project, "b", file=project / "final" / "b.nii.gz").failed["b"]

    planned = plan_and_preprocess(project, workdir=tmp_path / "work")
    assert (planned.labelled, planned.unlabelled) == (["a"], list("bcdef"))
    (fold,) = train(project, trainer="DiCoTrainer", steps=1, settings=QUICK, workdir=tmp_path / "work")
    assert (fold.folder / "model.safetensors").exists()

    shutil.copyfile(root / "truth" / "c.nii.gz", project / "final" / "b.nii.gz")
    annotate_accept(project, "b")
    annotate_finish(project)
    assert voxels_of(project / "final" / "b.nii.gz")[0, 0, 0] == 1
    assert (root / "truth" / "c.nii.gz").read_bytes() in contents(project / "final" / "replaced").values()


def test_finish_takes_over_what_next_predicted_unless_the_scan_has_changed(root, project, tmp_path):
    annotate_next(project, count=4)
    opened = read_project(project)
    marked, changed = [case for case in opened.batch() if opened.prediction(case).exists()][:2]
    write_nifti(opened.prediction(marked), np.ones(SHAPE, bool), opened.grid(marked))
    write_nifti(opened.prediction(changed), np.ones(SHAPE, bool), opened.grid(changed))
    opened.scan(changed).write_bytes((root / "scans" / "a.nii.gz").read_bytes())
    assert "no longer the scan" in annotate_finish(project).failed[changed]
    assert voxels_of(project / "final" / f"{marked}.nii.gz").all()
    annotate_start(project, root / "scans")
    expected = predict(root / "scans" / f"{changed}.nii.gz", tmp_path / "masks", opened.model(1)).done[
        changed
    ]
    assert np.array_equal(voxels_of(annotate_finish(project).done[changed]), voxels_of(expected))


def test_cases_without_their_scan_hold_no_other_up(project):
    annotate_accept(project, "b")
    opened = read_project(project)
    lost, *others = opened.waiting()
    for case in ("a", lost):
        opened.scan(case).unlink()
    outcome = annotate_next(project, count=9, **quick())
    assert (sorted(outcome.done), outcome.failed) == (others, {})
    assert list(read_project(project).state.rounds[-1].labels) == ["b"]
    assert list(annotate_finish(project).failed) == ["a", lost]
    assert main(["annotate", "drop", project, "a", lost]) == main(["annotate", "finish", project]) == 0
    assert load_dataset(project).faults == [] and any(project.glob("replaced/*/labelsTr/a.nii.gz"))


def test_finish_keeps_to_a_mask_that_was_corrected_after_next(tmp_path, monkeypatch):
    def segment(scan, *, region, probabilities):
        return Prediction(region.view(np.uint8), scan.grid, region * np.uint8(255), [])

    model = SimpleNamespace(
        prepare=lambda scans, _: scans[0], segment=segment, postprocessing=Postprocessing()
    )
    monkeypatch.setattr("vesselseg.inference.loading.load_model", lambda *_, **__: model)
    monkeypatch.setattr(Regions, "of", lambda *_: np.ones(SHAPE, bool))
    project = tmp_path / "project"
    annotate_start(project, write_scans(tmp_path, [1, 1]), cases=["a"], brain_mask="classical")
    annotate_accept(project, "a")
    opened = read_project(project)
    opened.state.rounds.append(Round(training=Training(), labels=opened.label_digests(), fine_tuned=False))
    opened.save()
    assert list(annotate_next(project).done) == ["b"]
    assert voxels_of(opened.prediction("b")).all()
    assert (ProjectSource(project).read("b")[1].probability == 255).all()
    first = ProjectSource(project).read("a")[1]
    assert np.median(first.probability[first.mask > 0]) > 127 > np.median(first.probability)
    assert first.probability[first.mask == 0].any()

    corrected = np.indices(SHAPE)[0] >= 10
    write_nifti(project / "brain_masks" / "b.nii.gz", corrected, opened.grid("b"))
    annotate_finish(project)
    assert np.array_equal(voxels_of(project / "final" / "b.nii.gz"), corrected)


class Killed(BaseException):
    pass


def run_with_kills(command, monkeypatch, check=lambda: None):
    """Stop the command at its first rename, then at its second, and so on, until it gets through."""
    real_replace = Path.replace
    for allowed in count():
        renames = count()

        def rename(source, target, allowed=allowed, renames=renames):
            if next(renames) >= allowed:
                raise Killed
            real_replace(source, target)

        with monkeypatch.context() as patch, suppress(Killed):
            patch.setattr(Path, "replace", rename)
            patch.setattr(Path, "rename", rename)
            assert command().failed == {}
            return
        check()


def test_commands_stopped_at_every_write_end_as_unbroken_ones(tmp_path, monkeypatch):
    for slow in (
        "annotation.selection.cluster_picture.draw_clusters",
        "trainers.engine.history.History.write",
    ):
        monkeypatch.setattr(f"vesselseg.{slow}", lambda *arguments: None)
    scans = write_scans(tmp_path, [1, 1, 2])
    for name in ("unbroken", "stopped"):
        project = tmp_path / name

        def is_valid(project=project):
            assert load_dataset(project).faults == []

        def run(command, name=name, **options):
            return run_with_kills(command, monkeypatch, **options) if name == "stopped" else command()

        run(lambda project=project: annotate_start(project, scans, count=1))
        (case,) = read_project(project).batch()
        for voxel, options in (((0, 0, 0), {}), ((1, 0, 0), {"check": is_valid})):
            save_in_editor(project, case, edited_draft(project, case, voxel), f"{case}.seg.nrrd")
            run(lambda project=project, case=case: annotate_accept(project, case), **options)
        run(lambda project=project: annotate_next(project, count=1, **quick()), check=is_valid)
        run(lambda project=project: annotate_finish(project), check=is_valid)
    for part in ("labelsTr", "imagesTr", "history", "to_correct", "models"):
        assert contents(tmp_path / "stopped" / part) == contents(tmp_path / "unbroken" / part)
    assert read_project(tmp_path / "stopped").state == read_project(tmp_path / "unbroken").state
