from dataclasses import replace
from itertools import islice, pairwise
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from small_runs import SMALL, dice, make_project

from vesselseg.inference.model_file import read_card
from vesselseg.preprocessing.targets import IGNORED
from vesselseg.pretrained.recipe import PLAN
from vesselseg.trainers.data.batches import batches
from vesselseg.trainers.data.cases import Roles
from vesselseg.trainers.data.drafts import trusted_drafts
from vesselseg.trainers.data.loader import likeliest_vessel
from vesselseg.trainers.data.planned import open_planned
from vesselseg.trainers.engine.calibration import Reference
from vesselseg.trainers.engine.training import resolve_settings
from vesselseg.trainers.mean_teacher import MeanTeacherTrainer
from vesselseg.trainers.semi_supervised import connected_to, pseudo_labels


@given(st.integers(0, 999), st.integers(1, 5), st.tuples(*[st.integers(1, 7)] * 3))
def test_growth_from_seeds_is_scipys(seed, reach, shape):
    values = np.random.default_rng(seed).random(shape)
    seeds, mask = values > 0.98, values > 0.75
    expected = ndimage.binary_dilation(seeds, np.ones((3, 3, 3)), reach, mask)
    found = connected_to(*(torch.from_numpy(one)[None, None] for one in (seeds, mask)), reach)
    assert np.array_equal(found[0, 0], expected)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [1, 0, 0, 1, 0]),
        ({"threshold": 0.1}, [1, 1, 0, 1, 1]),
        ({"threshold": 0.1, "seed_threshold": 0.9}, [1, 1, 0, 0, 0]),
        ({"threshold": 0.1, "confidence": 0.75}, [1, 1, 0, IGNORED, IGNORED]),
    ],
)
def test_pseudo_labels_of_a_row_of_voxels(options, expected):
    logits = torch.tensor([0.95, 0.2, 0.05, 0.7, 0.4]).logit().view(1, 1, 1, 1, -1)
    assert pseudo_labels(logits, **options).flatten().tolist() == expected


def test_a_tube_is_a_likelier_vessel_than_a_brighter_sheet_or_lump():
    volume = np.zeros((48, 24, 24), np.float16)
    volume[4:7], volume[16:30, 4:20, 4:20], volume[39:42, 11:14] = 6, 6, 3
    points = np.array([[5, 12, 12], [23, 12, 12], [40, 12, 12], [34, 2, 2]])
    assert likeliest_vessel(volume, points).tolist() == [40, 12, 12]


def test_a_pasted_box_brings_its_true_label(tmp_path):
    project, cpu = make_project(tmp_path, shape=(32, 32, 32)), torch.device("cpu")
    data, chosen = open_planned(project.dataset, project.workdir), SMALL | {"batch_size": 5}
    trainer = MeanTeacherTrainer(data.plan, resolve_settings(MeanTeacherTrainer, data.plan, cpu, chosen))
    batch = next(batches(trainer, data.store, Roles(["mra_000"], ["mra_001"], []), cpu, 0))
    pasted, scans, labels = batch["pasted"], batch["data"][:3], batch["seg"][:3]
    assert len(pasted) == 3 and pasted.float().mean() == pytest.approx(0.3, abs=0.02)
    assert batch["perturbed"][pasted].equal(scans[pasted])
    assert not batch["perturbed"][~pasted].equal(batch["unlabelled"][~pasted])
    taught = trainer.taught(torch.full(pasted.shape, 9.0), batch)
    assert taught[pasted].equal(labels[pasted]) and (taught[~pasted] == 1).all()


def test_a_draft_decides_only_where_the_teacher_is_unsure():
    settings = resolve_settings(MeanTeacherTrainer, PLAN, torch.device("cpu"), {"seed_threshold": 0})
    teacher = torch.tensor([-4.0, -2, 2, 4, -3, -2]).view(1, 1, 1, 1, -1)
    drafts = torch.tensor([1, 1, 0, 0, IGNORED, IGNORED], dtype=torch.uint8).view_as(teacher)
    batch = {"drafts": drafts, "pasted": torch.zeros_like(drafts, dtype=torch.bool), "seg": drafts}
    assert MeanTeacherTrainer(PLAN, settings).taught(teacher, batch).flatten().tolist() == [0, 1, 0, 1, 0, 1]


def test_drafts_lie_on_the_vessels_of_their_patches_and_are_trusted_only_if_they_match_the_labels(tmp_path):
    project, cpu = make_project(tmp_path), torch.device("cpu")
    data, roles = open_planned(project.dataset, project.workdir), Roles(["mra_000"], ["mra_001"], [])
    drafts = trusted_drafts(data, roles, cpu)
    assert (
        0.7 < dice(drafts["mra_001"], data.store.get("mra_001").codes) < 1
    )  # and it is not the hidden label
    trainer = MeanTeacherTrainer(data.plan, resolve_settings(MeanTeacherTrainer, data.plan, cpu, SMALL))
    drawn = list(islice(batches(trainer, data.store, roles, cpu, 0, drafts), 6))
    scans, codes = (torch.cat([batch[key] for batch in drawn]) for key in ("unlabelled", "drafts"))
    assert scans[codes == 1].median() > 2 > 0.5 > scans[codes == 0].median()

    other_tree = SimpleNamespace(
        get=lambda name: replace(case := data.store.get(name), codes=np.roll(case.codes, 9, (0, 1, 2)))
    )
    assert trusted_drafts(replace(data, store=other_tree), roles, cpu) == {}


def test_calibration_adds_no_low_threshold_to_generous_pseudo_labels(tmp_path, monkeypatch):
    project = make_project(tmp_path, labelled=1, unlabelled=1, shape=(32, 32, 32))
    monkeypatch.setattr(Reference, "score", lambda self, settings: -settings.threshold)
    for pseudo, calibrated in ((0.1, 0.5), (0.5, 0.1)):
        options = {"trainer": "MeanTeacherTrainer", "settings": {"pseudo_threshold": pseudo}}
        [fold] = project.train("all", name=str(pseudo), steps=1, **options)
        assert read_card(fold.folder / "model.safetensors").postprocessing.threshold == calibrated


@pytest.mark.parametrize(("warm_up", "stays"), [(0.5, True), (0, False)])
def test_after_the_warm_up_unlabelled_patches_count_and_the_teacher_stays_fixed(tmp_path, warm_up, stays):
    weights, shares = [], []

    class Watched(MeanTeacherTrainer):
        def after_step(self, step):
            super().after_step(step)
            weights.append(torch.cat([weight.flatten() for weight in self.teacher.parameters()]))
            shares.append(self.ramp(torch.tensor(self.spent)).item())

    project = make_project(tmp_path, labelled=1, unlabelled=1, shape=(32, 32, 32))
    settings = {"warm_up": warm_up, "draft_weight": 0, "calibrate": False}
    project.train("all", trainer=Watched, steps=4, settings=settings)
    moved = [not torch.equal(*pair) for pair in pairwise(weights[-4:])]
    assert moved == [True, not stays, not stays] and shares[-4:] == [not stays, not stays, 1, 1]
