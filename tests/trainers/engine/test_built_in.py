import numpy as np
import pytest
import torch
from small_runs import make_project
from tubes import axis_distance, dice, load, save, scanned

import vesselseg
from vesselseg.inference.model_file import read_card
from vesselseg.io.classes import Labels
from vesselseg.networks.base import class_probabilities
from vesselseg.planners.plan import Context, NetworkPlan
from vesselseg.planners.topology import plan_levels
from vesselseg.pretrained.recipe import PLAN
from vesselseg.trainers.engine.built_in import built_in_weights, takes_built_in_weights
from vesselseg.trainers.unet import vnet_spec


@pytest.mark.parametrize(
    ("thickness", "depth", "channels", "classes"), [(1, 3, 1, 1), (1, 4, 2, 1), (2.5, 4, 1, 3), (5, 3, 1, 1)]
)
def test_any_planned_network_finds_a_tube_before_training(thickness, depth, channels, classes):
    spacing, shape = (thickness, 1, 1), (32, 48, 48)
    names = {f"class_{number}": number for number in range(1, classes + 1)}
    network_plan = NetworkPlan(norm="batch", levels=plan_levels(spacing, shape, depth), local_contrast=True)
    plan = PLAN.model_copy(
        update={"network": network_plan, "channels": ["MR"] * channels, "labels": Labels(names=names)}
    )
    spec = vnet_spec(plan, "planned")
    network = spec.build(plan).eval()
    assert takes_built_in_weights(spec) and not takes_built_in_weights(vnet_spec(plan, "paper"))
    network.load_state_dict(built_in_weights(network, spec, channels, classes), strict=False)
    tube = axis_distance(shape, spacing, (3, 2, 1)) <= 3
    scans = torch.randn(1, channels, *shape)
    scans[0, 0] = torch.from_numpy(scanned(tube, tissue=0, blood=4, noise=0.2))
    assert dice(class_probabilities(network(scans))[0].sum(0).detach().numpy() > 0.5, tube) > 0.7


def test_the_built_in_start_is_the_default_and_one_case_is_scored_on_slabs(tmp_path):
    project = make_project(tmp_path, labelled=1, shape=(64, 64, 48))
    options = {"steps": 3, "settings": {"calibrate": False}}
    [default], [none] = project.train(**options), project.train(name="none", init="none", **options)
    assert default.scores["Dice"] > 0.65 > none.scores["Dice"]
    slabs = load(default.folder / "validation/slabs/mra_000.nii.gz") > 0
    true, found = (
        load(project.dataset / "labelsTr/mra_000.nii.gz"),
        load(default.folder / "validation/mra_000.nii.gz"),
    )
    assert 0.03 < slabs[true > 0].mean() < 0.35
    assert default.scores["Dice"] == pytest.approx(dice(found[slabs], true[slabs]))
    assert project.train("all", **options)[0].scores == {}


def test_the_coarse_network_drops_trees_that_look_like_the_labelled_one(tmp_path):
    """The labelled one of two like tubes lies nearer to a slab, which the fine network cannot see."""
    shape, project = (160, 24, 24), make_project(tmp_path, labelled=1, planned=False)
    left, right = (np.roll(axis_distance(shape, direction=(0, 1, 1)) <= 2.5, step, 0) for step in (-24, 56))
    image = scanned(left | right)
    image[:8] += 200

    save(project.dataset / "imagesTr/mra_000_0000.nii.gz", image)
    save(project.dataset / "labelsTr/mra_000.nii.gz", left.astype(np.uint8))
    planned = project.plan()
    coarse = planned.plan.network.model_copy(update={"levels": plan_levels((1, 1, 1), (64,) * 3, 3)})
    context = Context(factor=(2, 2, 4), patch_size=(16, 16, 40), network=coarse)
    (planned.folder / "plans.json").write_text(
        planned.plan.model_copy(update={"context": context}).model_dump_json()
    )
    [fold] = project.train(
        "all", steps=120, settings={"calibrate": False, "learning_rate": 1e-6, "patch_size": [16] * 3}
    )
    assert read_card(fold.folder / "model.safetensors").context.factor == (2, 2, 4)
    mask = vesselseg.load_model(fold.folder).predict(image, np.eye(4)).mask
    assert mask[left].mean() > 0.8 and mask[right].mean() < 0.05
