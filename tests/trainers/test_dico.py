from copy import deepcopy

import pandas as pd
import pytest
import torch
from small_runs import SMALL, make_project

from vesselseg import InputError
from vesselseg.preprocessing.targets import IGNORED
from vesselseg.trainers.dico import DiCoTrainer
from vesselseg.trainers.engine.built_in import built_in_weights
from vesselseg.trainers.engine.checkpoint import read_checkpoint
from vesselseg.trainers.engine.training import resolve_settings
from vesselseg.trainers.mean_teacher import MeanTeacherTrainer


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return make_project(tmp_path_factory.mktemp("dico"), labelled=3, shape=(40, 40, 32))


def build(project, trainer_type=DiCoTrainer, **chosen):
    torch.manual_seed(0)
    plan = project.plan().plan
    return trainer_type(plan, resolve_settings(trainer_type, plan, torch.device("cpu"), SMALL | chosen))


def batch_of(size=(24, 24, 24), count=2, device="cpu"):
    codes = torch.zeros(count, 1, *size, dtype=torch.uint8, device=device)
    codes[..., 5:8, :] = 1
    pasted = torch.zeros_like(codes, dtype=torch.bool)
    pasted[..., :12, :12] = True
    data, unlabelled = (torch.randn(codes.shape, device=device) + 3 * codes for _ in range(2))
    spent = torch.ones((), device=device)
    return {
        "data": data,
        "seg": codes,
        "unlabelled": unlabelled,
        "perturbed": torch.where(pasted, data, 1.1 * unlabelled),
        "pasted": pasted,
        "spent": spent,
    }


def reaches(term, module):
    gradients = torch.autograd.grad(term, list(module.parameters()), retain_graph=True, allow_unused=True)
    return any(gradient is not None and gradient.any() for gradient in gradients)


@pytest.mark.parametrize("first_is_better", [True, False])
def test_with_one_student_only_the_worse_network_learns(project, first_is_better):
    trainer = build(project, students="worse")
    student, teacher = (trainer.network, trainer.partner)[:: -1 if first_is_better else 1]
    student.register_forward_hook(lambda module, inputs, logits: logits + 9)
    terms = trainer(batch_of())
    assert terms["first_teaches"] == first_is_better
    assert reaches(terms["unsupervised"], student)
    assert not reaches(terms["unsupervised"], teacher)


@pytest.mark.parametrize("better", [0, 1])
def test_the_better_networks_average_teaches_both(project, better):
    trainer, batch = build(project), batch_of()
    networks, teachers = (trainer.network, trainer.partner), trainer.teachers
    networks[1 - better].register_forward_hook(lambda module, inputs, logits: logits + 9)
    before = deepcopy(teachers.state_dict())
    loss = trainer(batch)["unsupervised"]
    assert all(reaches(loss, network) for network in networks)
    assert all(value.equal(before[name]) for name, value in teachers.state_dict().items())
    for teacher, matters in ((1 - better, False), (better, True)):
        teachers[teacher].register_forward_hook(lambda module, inputs, logits: logits + 99)
        assert (trainer(batch)["unsupervised"] != loss) == matters


@pytest.mark.parametrize("multi_view", [False, True])
def test_the_partner_starts_from_the_same_weights_and_sees_a_mirror_image(project, multi_view):
    trainer, scans = (
        build(project, multi_view=multi_view, patch_size=(32,) * 3).eval(),
        batch_of((32,) * 3)["data"],
    )
    trainer.start_from(built_in_weights(trainer.network, trainer.spec, 1, 1))
    part = (..., *[slice(16 if multi_view else None)] * 2)
    expected = trainer.network(scans[part].flip(2, 3, 4)).flip(2, 3, 4)
    for partner in (trainer.partner, trainer.teachers[1]):
        torch.testing.assert_close(partner(scans)[part], expected, atol=1e-3, rtol=0)


def test_the_discriminator_sees_the_same_seams_and_blanks_on_both_sides(project):
    trainer, batch, seen = build(project, adversarial="2d"), batch_of(), []
    batch["data"] = torch.ones_like(batch["data"]) * torch.tensor([1, 2]).view(2, 1, 1, 1, 1)
    batch["perturbed"] = torch.where(batch["pasted"], batch["data"], batch["data"].flip(0))
    batch["seg"][:, :, :3] = IGNORED
    trainer.discriminator.register_forward_pre_hook(lambda module, inputs: seen.append(inputs))
    trainer.adversarial(trainer.discriminator, batch, [torch.zeros_like(batch["data"])])
    (real_scans, _), (scans, masks) = seen[:2]
    assert real_scans.equal(scans) and scans.unique().tolist() == [0, 1, 2]
    assert (masks == 0).equal(scans == 0)


def test_a_run_of_the_last_release_resumes_with_its_own_method(project):
    earlier = {"networks": "C+T", "multi_view": True, "adversarial": "2d", "pasted": 0.4}
    options = {"trainer": "DiCoTrainer", "name": "earlier", "steps": 2}
    [fold] = project.train("all", **options, settings=earlier | {"calibrate": False, "labelled_cases": 1})
    (fold.folder / "model.safetensors").unlink()
    checkpoint = read_checkpoint(fold.folder)
    for newer in DiCoTrainer.former_settings:
        del checkpoint["identity"][newer]
    weights = {name: value for name, value in checkpoint["trainer"].items() if "teachers" not in name}
    torch.save(checkpoint | {"trainer": weights, "step": 1}, fold.folder / "checkpoint.pt")
    project.train("all", **options)
    resumed = read_checkpoint(fold.folder)
    assert resumed["step"] == 2 and earlier.items() <= resumed["identity"].items()
    weights = resumed["trainer"]  # nothing is averaged
    torch.testing.assert_close(weights["teachers.0.head.linear.bias"], weights["network.head.linear.bias"])


@pytest.mark.parametrize("adversarial", ["2d", "3d"])
def test_each_adversarial_loss_reaches_its_own_side_only(project, adversarial):
    trainer = build(project, adversarial=adversarial)
    terms, modules = trainer(batch_of()), (trainer.network, trainer.partner, trainer.discriminator)
    assert [reaches(terms["adversarial"], module) for module in modules] == [True, True, False]
    assert [reaches(terms["discriminator"], module) for module in modules] == [False, False, True]


def test_the_discriminator_learns_to_tell_labels_from_noise(project):
    trainer, batch = build(project, adversarial="2d"), batch_of((4, 24, 24))
    optimizer, logits, losses = trainer.optimizers()[-1], [torch.randn(2, 1, 4, 24, 24)] * 2, []
    for _ in range(100):
        optimizer.zero_grad()
        losses.append(trainer.adversarial(trainer.discriminator, batch, logits)["discriminator"])
        losses[-1].backward()
        optimizer.step()
    assert losses[0] > 1.9 > 1.0 > losses[-1]


def test_a_paper_sized_step_never_reads_a_value_on_the_host(project):
    """Tensors on the meta device hold no values, so any read of one raises."""
    with torch.device("meta"):
        trainer = build(project, preset="paper", patch_size=(96, 96, 96), batch_size=1)
    trainer(batch_of((96, 96, 96), 1, "meta"))["loss"].backward()
    assert all(weight.grad is not None for weight in trainer.parameters())
    assert not trainer.teachers and not trainer.partner.mirrored and not trainer.partner.network.residual
    assert (trainer.settings.networks, trainer.settings.students) == ("C+T", "worse")
    assert (trainer.settings.steps, trainer.settings.adversarial_weight) == (40_000, 1)
    assert sum(weight.numel() for weight in trainer.network.parameters()) == pytest.approx(9.44e6, rel=1e-3)


@pytest.mark.parametrize(
    ("settings", "least_dice"),
    [
        ({"networks": "C+C", "multi_view": True, "adversarial": "3d", "patch_size": [8, 24, 40]}, 0.7),
        ({"networks": "T+T", "adversarial": "2d", "confidence": 0.9, "batch_size": 1}, 0.4),
    ],
)
def test_ablations_train_log_and_predict(project, settings, least_dice):
    settings |= {"labelled_cases": 1, "calibrate": False}
    [fold] = project.train(trainer="DiCoTrainer", name=settings["networks"], steps=40, settings=settings)
    log = pd.read_csv(fold.folder / "log.csv")
    for term in ("supervised_first", "supervised_second"):
        assert log[term].iloc[-1] < log[term].iloc[0]
    assert log[["unsupervised", "adversarial", "discriminator"]].gt(0).all(axis=None)
    assert 0 < log["first_teaches"].mean() < 1  # each network gets to teach
    assert fold.scores["Dice"] > least_dice


def test_without_unlabelled_scans_it_names_the_trainer_to_use(project):
    with pytest.raises(InputError, match="Use -tr UNetTrainer"):
        project.train(trainer="DiCoTrainer")


def test_the_mean_teacher_is_a_moving_average(project):
    trainer = build(project, MeanTeacherTrainer)
    before = trainer.teacher.head.linear.bias.clone()
    trainer.network.head.linear.bias.data += 1
    trainer.after_step(10_000)
    torch.testing.assert_close(trainer.teacher.head.linear.bias, before + 0.01)
