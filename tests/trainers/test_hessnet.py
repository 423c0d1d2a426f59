import torch
from small_runs import make_project

from vesselseg.inference.model_file import read_card
from vesselseg.planners.plan import Augmentation
from vesselseg.pretrained.recipe import PLAN
from vesselseg.trainers.engine.training import resolve_settings
from vesselseg.trainers.hessnet import HessNetTrainer


def trainer_with(**chosen):
    return HessNetTrainer(PLAN, resolve_settings(HessNetTrainer, PLAN, torch.device("cpu"), chosen))


def test_the_papers_preset_is_the_published_recipe():
    trainer = trainer_with(preset="paper")
    settings, (optimizer,), (_, gamma) = trainer.settings, trainer.optimizers(), trainer.transforms()
    assert (settings.patch_size, settings.batch_size, settings.schedule) == ((64, 64, 64), 16, "restarts")
    assert (settings.vessel_patches, settings.edge_patches, settings.mirror) == (0, 0, False)
    assert (settings.voxel_weight, settings.vessel_weight, settings.false_positive_weight) == (0.25, 3, 0.25)
    assert (settings.elastic_mm, gamma.log_range) == (7.5, 0.07)
    assert [(group["lr"], group["weight_decay"]) for group in optimizer.param_groups] == [(0.02, 0.01)]
    before = trainer.network.head.weight.clone()
    trainer.prime(iter([]))
    assert trainer.network.head.weight.equal(before)


def test_the_papers_budget_is_50_epochs_of_two_batches_per_scan(tmp_path):
    project, tiny = make_project(tmp_path, shape=(32, 32, 24)), {"patch_size": [8, 8, 8], "calibrate": False}
    assert trainer_with(preset="paper").settings.steps_per_case == 50 * 2
    [fold] = project.train(
        "all", trainer="HessNetTrainer", settings=tiny | {"preset": "paper", "steps_per_case": 3}
    )
    assert read_card(fold.folder / "model.safetensors").training["steps"] == 6


def test_by_default_it_takes_the_plans_augmentation():
    strong = Augmentation(warped_patches=0.6, scale_range=2, contrast_range=0.5, noise_range=0.1)
    plan = PLAN.model_copy(update={"augmentation": strong})
    settings = resolve_settings(HessNetTrainer, plan, torch.device("cpu"), {})
    assert dict(strong).items() <= dict(settings).items()
