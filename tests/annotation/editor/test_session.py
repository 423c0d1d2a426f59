"""Undo, saving, and the hand-over to a project."""

import shutil
from contextlib import suppress
from typing import get_args

import numpy as np
import pytest
from editor_cases import (
    BLOB,
    BRANCH,
    DRAFT,
    GRID,
    SPECK,
    TRUNK,
    flipped,
    unflipped,
    write_cases,
    write_project,
)
from hypothesis import given, settings
from hypothesis import strategies as st

from vesselseg import annotate_accept, annotate_start, annotate_status
from vesselseg.annotation.editor.actions import Action
from vesselseg.annotation.editor.messages import changes, greys, whole_case
from vesselseg.annotation.editor.session import Session
from vesselseg.annotation.editor.sources import MaskSource, ProjectSource
from vesselseg.annotation.project.folder import open_project
from vesselseg.annotation.project.handout import hand_out
from vesselseg.errors import InputError
from vesselseg.geometry.grid import Grid
from vesselseg.io.formats.nifti import write_nifti
from vesselseg.io.labels import read_labels
from vesselseg.io.scans import read_grid

NO_BLOB, NO_SPECK = (Action(tool="remove_piece", points=[point]) for point in [(4, 30, 33), (20, 40, 50)])
UNDO, REDO = Action(tool="undo"), Action(tool="redo")
CHECK = Action(tool="check", points=[(4, 30, 33)], radius_mm=6)


def stored(path):
    return unflipped(read_labels(path, onto=GRID).voxels)


def kill(session):
    """As the system does it: the lock is freed, and nothing more is written."""
    session._held.release()


def edited(source, *actions):
    session = Session(source, "a")
    for action in actions:
        session.act(action)
    session.close()
    return session


@pytest.fixture
def source(tmp_path):
    return MaskSource(*write_cases(tmp_path))


def test_the_original_stays_and_the_copy_has_the_scans_grid(source, tmp_path):
    original = (tmp_path / "masks" / "a.nii.gz").read_bytes()
    assert edited(source) and source.state("a") == "to do"
    edited(source, NO_BLOB)
    assert (tmp_path / "masks" / "a.nii.gz").read_bytes() == original
    copy = read_labels(tmp_path / "masks" / "edited" / "a.nii.gz")
    assert np.array_equal(copy.voxels, flipped(DRAFT & ~BLOB)) and np.array_equal(
        copy.grid.affine, GRID.affine
    )
    session = Session(source, "a")
    session.accept()
    assert source.state("a") == "accepted"
    session.act(UNDO)
    session.close()
    assert source.state("a") == "edited" and np.array_equal(stored(source.target("a")), DRAFT)
    with pytest.raises(InputError, match="would overwrite"):
        MaskSource(tmp_path / "scans", tmp_path / "masks", tmp_path / "masks")


@settings(max_examples=12)
@given(st.lists(st.sampled_from(["paint", "paint", "undo", "redo", "save", "kill"]), min_size=4, max_size=12))
def test_undo_and_redo_outlast_any_kill(tmp_path_factory, events):
    source = MaskSource(*write_cases(tmp_path_factory.mktemp("kills")))
    session, states, place = Session(source, "a"), [DRAFT.astype(np.uint8)], 0
    for number, event in enumerate(events):
        if event == "paint":
            session.act(Action(tool="brush", points=[(12, 10, 5 + 3 * number)], radius_mm=3, value=2))
            states, place = [*states[: place + 1], session.volume.mask.copy()], place + 1
        elif event == "save":
            session.save()
        elif event == "kill":
            kill(session)
            session = Session(source, "a")
        elif 0 <= (wanted := place + (1 if event == "redo" else -1)) < len(states):
            session.act(Action(tool=event))
            place = wanted
        else:
            with pytest.raises(InputError, match=f"nothing to {event}"):
                session.act(Action(tool=event))
        assert np.array_equal(session.volume.mask, states[place])
    session.close()
    assert len(states) == 1 or np.array_equal(stored(source.target("a")), states[place])


def test_a_full_disk_changes_nothing_unrecorded_and_loses_nothing_recorded(source, monkeypatch):
    def full(*_, **__):
        raise OSError(28, "No space left on device")

    session = Session(source, "a")
    session.act(NO_BLOB)
    with monkeypatch.context() as patch:
        patch.setattr("numpy.savez_compressed", full)
        patch.setattr("vesselseg.annotation.editor.session.write_nifti", full)
        for attempt in (lambda: session.act(NO_SPECK), session.close):
            with pytest.raises(OSError, match="No space"):
                attempt()
    assert np.array_equal(session.volume.mask, DRAFT & ~BLOB)
    edited(source)
    assert np.array_equal(stored(source.target("a")), DRAFT & ~BLOB)


def test_a_dragged_threshold_is_one_step_and_spares_corrections(source):
    drag = [Action(tool="threshold", amount=amount, amend=amount != -0.9) for amount in (-0.9, 0.9, 0)]
    cut = Action(tool="remove_branch", points=[(12, 21, 20)])
    grown = edited(source, cut, *drag[:2]).volume.mask
    assert grown.sum() > DRAFT.sum() and not grown[:, 24:][BRANCH[:, 24:]].any()
    assert np.array_equal(edited(source, drag[2], UNDO, UNDO).volume.mask, DRAFT)


def test_another_programs_save_is_never_overwritten(source):
    session = Session(source, "a")
    session.act(NO_SPECK)
    session.save()
    session.act(NO_BLOB)
    write_nifti(source.target("a"), flipped(TRUNK | BLOB), GRID)
    with pytest.raises(InputError, match="Another program"):
        session.accept()
    session.close()
    assert np.array_equal(stored(source.target("a")), TRUNK | BLOB)
    again = edited(source)
    assert np.array_equal(stored(source.target("a")), TRUNK) and not again.history.done
    (kept,) = source.history_folder("a").glob("before_*")
    assert np.array_equal(stored(kept), TRUNK | BLOB)


def test_deleting_the_copy_starts_afresh_and_a_new_prediction_is_pointed_out(source, tmp_path):
    assert not edited(source, NO_BLOB, CHECK).case.notice
    write_nifti(tmp_path / "masks" / "a.nii.gz", flipped(TRUNK | BLOB), GRID)
    assert "not made from the given mask" in edited(source).case.notice
    source.target("a").unlink()
    session = edited(source)
    assert np.array_equal(session.volume.mask, TRUNK | BLOB)
    assert not (session.case.notice or session.history.boxes)


def test_undo_brings_back_a_class_that_was_wholly_removed(source, tmp_path):
    mask = (TRUNK + 300 * BLOB).astype(np.uint16)
    write_nifti(tmp_path / "masks" / "a.nii.gz", flipped(mask), GRID)
    edited(source, NO_BLOB)
    assert b"Class 300" in whole_case(edited(source, UNDO))
    assert np.array_equal(stored(source.target("a")), mask)


def test_one_editor_holds_a_case_and_a_damaged_record_is_named(source):
    session = Session(source, "a")
    with pytest.raises(InputError, match="open in another"):
        Session(source, "a")
    session.act(NO_BLOB)
    session.close()
    (source.history_folder("a") / "000000.npz").write_bytes(b"PK")
    with pytest.raises(InputError, match=r"000000\.npz is damaged"):
        Session(source, "a")


@pytest.mark.parametrize("classes", [1, 2])
def test_stored_probabilities_are_used_and_bad_ones_are_passed_over(source, tmp_path, classes, caplog):
    path, each = tmp_path / "masks" / "probabilities" / "a.nii.gz", flipped(BLOB * np.uint8(120 // classes))
    write_nifti(path, np.stack([each] * classes, axis=-1).squeeze(), GRID, scale=1 / 255)
    assert np.array_equal(edited(source).volume.probability, BLOB * 120)
    path.write_bytes(path.read_bytes()[:150])
    assert edited(source).volume.probability is None and "cannot be used" in caplog.text


def test_a_project_takes_the_edits_as_it_takes_slicers(tmp_path):
    study = write_project(tmp_path)
    source = ProjectSource(study)
    session = Session(source, "a")
    session.act(NO_BLOB)
    kill(session)
    assert "annotate edit" in annotate_accept(study, "a").failed["a"]
    edited(source, Action(tool="classify_piece", points=[(20, 40, 50)], value=2))
    assert annotate_status(study).cases["state"].tolist() == ["edited"]
    label = annotate_accept(study, "a").done["a"]
    assert (label.source, label.added, label.removed) == ("a.seg.nrrd", 2, BLOB.sum() + 2)
    assert np.array_equal(stored(study / "labelsTr" / "a.nii.gz"), (DRAFT & ~BLOB) + 1 * SPECK)
    shutil.rmtree(study / "to_correct" / "a")
    with pytest.raises(InputError, match="given back"):
        Session(source, "a")
    with pytest.raises(InputError, match="No case is handed out"):
        ProjectSource(study)


def test_the_editor_carries_on_in_the_file_that_was_edited_elsewhere(tmp_path):
    study = write_project(tmp_path)
    theirs = study / "to_correct" / "a" / "a_itksnap.nii.gz"
    write_nifti(theirs, flipped(TRUNK | BLOB), read_grid(theirs))
    edited(ProjectSource(study), NO_BLOB)
    assert annotate_accept(study, "a").done["a"].source == theirs.name
    assert np.array_equal(stored(study / "labelsTr" / "a.nii.gz"), TRUNK)


def test_a_checked_box_is_the_very_voxels_that_count_on_an_oblique_grid(tmp_path, monkeypatch):
    turn = np.eye(4)
    turn[:2, :2] = [[0.8, -0.6], [0.6, 0.8]]
    monkeypatch.setattr("editor_cases.GRID", Grid(GRID.shape, turn @ GRID.affine @ np.diag([1, 1, 2, 1])))
    study = write_project(tmp_path)
    session = Session(ProjectSource(study), "a")
    session.act(CHECK)
    assert not any(BLOB[place.point] for place in session.places())
    session.accept(whole=False)
    expected = np.full(DRAFT.shape, 3)
    expected[1:8, 24:37, 27:40] = DRAFT[1:8, 24:37, 27:40]
    assert np.array_equal(unflipped(read_labels(study / "labelsTr" / "a.nii.gz").voxels), expected)
    session.accept(whole=True)
    session.close()
    assert np.array_equal(unflipped(read_labels(study / "labelsTr" / "a.nii.gz").voxels), DRAFT)


@pytest.mark.parametrize("shape", [(1, 1, 1), (30, 20, 1), (2, 40, 3)])
@pytest.mark.parametrize("value", [0, 300])
def test_every_tool_works_or_says_why_not_on_a_degenerate_case(tmp_path, shape, value):
    grid = Grid(shape, np.diag([1e-3, 1e-3, 5e-3, 1]))
    write_nifti(tmp_path / "scan.nii", np.random.default_rng(0).random(shape, np.float32), grid)
    write_nifti(tmp_path / "a.nii", np.full(shape, value, np.uint16), grid)
    session = Session(MaskSource(tmp_path / "scan.nii", tmp_path / "a.nii"), "a")
    assert len(greys(session.volume)) == np.prod(shape) and whole_case(session)
    ends = [(0, 0, 0), np.subtract(session.volume.shape, 1).tolist()]
    for tool in get_args(Action.model_fields["tool"].annotation)[:-2]:
        for amount in (-0.5, 0.5):
            with suppress(InputError):
                action = Action(tool=tool, points=ends, value=value or 1, radius_mm=0.004, amount=amount)
                changes(session, *session.act(action), "")
            session.places()
            while session.history.done:
                session.act(UNDO)
    session.close()
    assert (read_labels(session.case.target).voxels == value).all()


def test_a_ct_project_shows_calcium_brighter_than_dense_contrast(tmp_path):
    scan = np.select([BLOB, TRUNK, BRANCH], [1500, 900, -100], 40).astype(np.int16)  # cropped: no air
    write_nifti(tmp_path / "scans" / "a.nii.gz", flipped(scan), GRID)
    annotate_start(tmp_path / "study", tmp_path / "scans", count=0, modality="CTA")
    with open_project(tmp_path / "study") as project:
        hand_out(project, ["a"], lambda *_: (flipped(TRUNK).astype(np.uint8), None))
    shown = np.frombuffer(greys(edited(ProjectSource(tmp_path / "study")).volume), np.uint8)
    assert np.unique(shown).tolist() == [13, 31, 140, 217]  # from -200 to 1800 HU
