import pytest
import torch
from small_runs import make_project

from vesselseg.errors import InputError
from vesselseg.inference.model_file import read_card
from vesselseg.trainers.engine.checkpoint import read_checkpoint
from vesselseg.trainers.losses import dice_loss
from vesselseg.trainers.unet import UNetSettings, UNetTrainer

TINY = {"patch_size": [16, 16, 16], "calibrate": False}


class PlainSettings(UNetSettings):
    late: float = 1.0  # a trainer's own setting may be read at any step


class DiceOnlyTrainer(UNetTrainer):
    settings_type = PlainSettings

    def loss(self, comparison):
        return self.settings.dice_weight * dice_loss(comparison)

    def transforms(self):
        return self.mirroring()


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return make_project(tmp_path_factory.mktemp("unused"), shape=(32, 32, 24))


@pytest.mark.parametrize(
    ("trainer", "settings", "named"),
    [
        ("HessNetTrainer", {"dice_weight": 2, "contrast_range": 0.4, "optimizer": "adamw"}, "dice_weight"),
        ("HessNetTrainer", {"preset": "paper", "contrast_range": 0.4}, "contrast_range"),
        ("HessNetTrainer", {"fixed_norms_from": 0.2, "vessel_weight": 2}, "fixed_norms_from"),
        (DiceOnlyTrainer, {"cross_entropy_weight": 2, "dice_weight": 2}, "cross_entropy_weight"),
        (DiceOnlyTrainer, {"noise_range": 0.1, "mirror": False}, "noise_range"),
    ],
)
def test_a_setting_that_no_hook_reads_is_refused(project, trainer, settings, named):
    with pytest.raises(InputError, match=f"does not use {named} with"):
        project.train("all", trainer=trainer, name="refused", steps=1, settings=TINY | settings)
    assert not (project.folder / "refused").exists()


def test_settings_that_are_read_are_taken(project):
    settings = {
        "dice_weight": 2,
        "skeleton_weight": 1,
        "learning_rate": 0.1,
        "fixed_norms_from": 0,
        "late": 3,
    }
    [fold] = project.train("all", trainer=DiceOnlyTrainer, steps=1, settings=TINY | settings)
    assert settings.items() <= read_card(fold.folder / "model.safetensors").training.items()


def test_a_run_of_an_earlier_release_resumes_with_its_defaults_and_unused_settings(project):
    [fold] = project.train("all", trainer="HessNetTrainer", steps=2, settings=TINY | {"optimizer": "adamw"})
    (fold.folder / "model.safetensors").unlink()
    checkpoint = read_checkpoint(fold.folder)
    for newer in ("preset", "rotation", "steps_per_case", "noise_range", "fixed_norms_from"):
        del checkpoint["identity"][newer]
    checkpoint["identity"] |= {"steps": 4, "dice_weight": 2.0, "contrast_range": 0.77}
    torch.save(checkpoint, fold.folder / "checkpoint.pt")

    with pytest.raises(InputError, match="holds another run"):
        project.train("all", trainer="HessNetTrainer", steps=4, settings=TINY | {"preset": "paper"})
    for _ in ("stopped", "finished"):
        project.train("all", trainer="HessNetTrainer", steps=4, settings=TINY | {"dice_weight": 2})
        assert read_checkpoint(fold.folder)["step"] == 4
    assert read_card(fold.folder / "model.safetensors").training["contrast_range"] == 0.77
