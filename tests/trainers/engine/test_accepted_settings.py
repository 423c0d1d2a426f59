import pytest
from small_runs import make_project

from vesselseg.cli.main import main
from vesselseg.errors import InputError
from vesselseg.plugins import TRAINERS
from vesselseg.trainers.engine.accepted_settings import accepted_settings
from vesselseg.trainers.engine.fold import FoldJob
from vesselseg.trainers.losses import dice_loss
from vesselseg.trainers.unet import UNetTrainer


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return make_project(tmp_path_factory.mktemp("accepted"), shape=(32, 32, 24), unlabelled=1)


def listed(trainer, capsys):
    assert main(["list", trainer]) == 0
    return dict(line.split(" = ") for line in capsys.readouterr().out.splitlines())


@pytest.mark.parametrize("trainer", TRAINERS.built_in)
def test_train_takes_what_is_listed_and_refuses_the_rest(project, trainer, capsys, monkeypatch):
    monkeypatch.setattr(FoldJob, "run", lambda job, **_: job)
    plain = {name for name, text in listed(trainer, capsys).items() if "(with" not in text}
    [job] = project.train("all", trainer=trainer, steps=1, settings={"patch_size": [16] * 3})
    values = dict(job.settings)
    project.train("all", trainer=trainer, settings={name: values[name] for name in plain})
    for name in values.keys() - plain:
        with pytest.raises(InputError, match=f"does not use {name} "):
            project.train("all", trainer=trainer, settings={key: values[key] for key in (name, "patch_size")})


def test_hessnet_lists_the_weights_of_its_own_loss(capsys):
    settings = listed("HessNetTrainer", capsys)
    assert (settings["vessel_weight"], settings["patch_size"]) == ("2.0", "from the plan")
    assert not {"dice_weight", "cross_entropy_weight", "fixed_norms_from", "far_background"} & set(settings)


def test_a_setting_that_needs_another_or_a_kind_of_plan_says_so(capsys):
    assert {name: text for name, text in listed("DiCoTrainer", capsys).items() if "(with" in text} == {
        "far_background": "0.005  (with a coarse network)",
        "enhancement_range": "0.0  (with CT)",
        "residual_views": "True  (with multi_view=true)",
        "adversarial_weight": "0.02  (with adversarial=2d)",
        "discriminator_rate": "0.0005  (with adversarial=2d)",
    }


def test_a_plug_in_is_judged_by_its_own_hooks():
    class DiceOnly(UNetTrainer):
        def loss(self, comparison):
            return self.settings.dice_weight * dice_loss(comparison)

    assert accepted_settings(UNetTrainer).keys() - accepted_settings(DiceOnly) == {"cross_entropy_weight"}


def test_a_plug_in_that_needs_its_own_kind_of_data_lists_all():
    class SecondChannel(UNetTrainer):
        def forward(self, batch):
            return super().forward(batch | {"data": batch["data"] * batch["data"][:, [1]]})

    assert accepted_settings(SecondChannel) == dict.fromkeys(UNetTrainer.settings_type.model_fields, "")


def test_a_class_that_is_no_trainer_is_refused(capsys):
    assert main(["list", "pathlib:Path"]) == 2
    assert "is not a trainer" in capsys.readouterr().err
