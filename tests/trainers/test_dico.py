import pandas as pd
import pytest
import torch
from small_runs import SMALL, make_project

from vesselseg import InputError
from vesselseg.trainers.dico import DiCoTrainer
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
    data, unlabelled = (torch.randn(codes.shape, device=device) + 3 * codes for _ in range(2))
    spent = torch.ones((), device=device)
    return {
        "data": data,
        "seg": codes,
        "unlabelled": unlabelled,
        "perturbed": 1.1 * unlabelled,
        "pasted": codes > 1,
        "spent": spent,
    }


def reaches(term, module):
    gradients = torch.autograd.grad(term, list(module.parameters()), retain_graph=True, allow_unused=True)
    return any(gradient is not None and gradient.any() for gradient in gradients)


@pytest.mark.parametrize("first_is_better", [True, False])
def test_the_better_network_teaches_and_only_the_student_learns(project, first_is_better):
    trainer = build(project, multi_view=False, adversarial="off")
    student, teacher = (trainer.network, trainer.partner)[:: -1 if first_is_better else 1]
    student.register_forward_hook(lambda module, inputs, logits: logits + 9)
    terms = trainer(batch_of())
    assert terms["first_teaches"] == first_is_better
    assert reaches(terms["unsupervised"], student)
    assert not reaches(terms["unsupervised"], teacher)


@pytest.mark.parametrize("adversarial", ["2d", "3d"])
def test_each_adversarial_loss_reaches_its_own_side_only(project, adversarial):
    trainer = build(project, adversarial=adversarial)
    terms, modules = trainer(batch_of()), (trainer.network, trainer.partner, trainer.discriminator)
    assert [reaches(terms["adversarial"], module) for module in modules] == [True, True, False]
    assert [reaches(terms["discriminator"], module) for module in modules] == [False, False, True]


def test_the_discriminator_learns_to_tell_labels_from_noise(project):
    trainer, batch = build(project), batch_of((4, 24, 24))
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
    assert (trainer.settings.steps, trainer.settings.adversarial_weight) == (40_000, 1)
    assert sum(weight.numel() for weight in trainer.network.parameters()) == pytest.approx(9.44e6, rel=1e-3)


@pytest.mark.parametrize(
    "settings",
    [
        {"networks": "C+C", "adversarial": "3d", "patch_size": [8, 24, 40]},
        {"networks": "T+T", "multi_view": False, "confidence": 0.9, "batch_size": 1},
    ],
)
def test_ablations_train_log_and_predict(project, settings):
    settings |= {"labelled_cases": 1, "calibrate": False}
    [fold] = project.train(trainer="DiCoTrainer", name=settings["networks"], steps=40, settings=settings)
    log = pd.read_csv(fold.folder / "log.csv")
    for term in ("supervised_first", "supervised_second"):
        assert log[term].iloc[-1] < log[term].iloc[0]
    assert log[["unsupervised", "adversarial", "discriminator"]].gt(0).all(axis=None)
    assert log["first_teaches"].between(0, 1).all()
    assert fold.scores["Dice"] > 0.1


def test_without_unlabelled_scans_it_names_the_trainer_to_use(project):
    with pytest.raises(InputError, match="Use -tr UNetTrainer"):
        project.train(trainer="DiCoTrainer")


def test_the_mean_teacher_is_a_moving_average(project):
    trainer = build(project, MeanTeacherTrainer)
    before = trainer.teacher.head.linear.bias.clone()
    trainer.network.head.linear.bias.data += 1
    trainer.after_step(10_000)
    torch.testing.assert_close(trainer.teacher.head.linear.bias, before + 0.01)
