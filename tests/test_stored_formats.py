"""Files of each released format version, written out here as they were, must keep opening."""

import json

import numpy as np
import torch
from safetensors.torch import save_file

import vesselseg
from vesselseg.io.json_files import validate
from vesselseg.planners.plan import Plan
from vesselseg.trainers.engine.checkpoint import read_checkpoint
from vesselseg.trainers.engine.loop import Loop
from vesselseg.trainers.unet import UNetSettings, UNetTrainer

LEVEL = {"stride": [1, 1, 2], "kernel": [1, 1, 1], "width": 2}
TASK_1 = {
    "format_version": 1,
    "channels": ["CT"],
    "labels": {"names": {"background": 0, "vessel": 5}},
    "preprocessing": {
        "spacing_mm": [1.0, 1.0, 1.0],
        "tolerance": [1.25, 1.25, 1.25],
        "normalization": [{"method": "ct", "low": -200.0, "high": 600.0, "mean": 50.0, "std": 100.0}],
    },
    "mirror_axes": [0, 1, 2],
    "patch_size": [8, 8, 8],
}
PLAN_1 = TASK_1 | {
    "batch_size": 2,
    "network": {"norm": "batch", "levels": [LEVEL]},
    "reasons": {"depth": "Why."},
    "checksum": "0123456789abcdef",
}


def test_a_plan_of_version_1_opens_whole():
    plan = validate(Plan, PLAN_1, "plans.json")
    assert plan.model_dump(mode="json", exclude_unset=True) == PLAN_1
    assert plan.digest() == "5b3bcad56cedb155"  # which its runs hold


def test_a_model_of_version_1_gives_its_mask(tmp_path):
    """These weights make the logit (HU - 50) / 100 - 2, so the threshold lies at 250 HU."""
    card = TASK_1 | {
        "trainer": "UNetTrainer",
        "network": {
            "name": "vnet",
            "settings": {"levels": [LEVEL], "norm": "batch", "encoder": [1], "decoder": []},
        },
        "parameters": 20,
        "postprocessing": {
            "threshold": 0.5,
            "seed_threshold": None,
            "gap_repair": None,
            "min_piece_mm3": 2.0,
        },
        "training": {},
    }
    weights = {
        "encoder.0.0.0.weight": torch.zeros(2, 2, 1, 1, 1),
        **{
            f"encoder.0.0.1.{name}": torch.ones(2)
            for name in ("weight", "bias", "running_mean", "running_var")
        },
        "encoder.0.0.1.num_batches_tracked": torch.tensor(1),
        "head.linear.weight": torch.zeros(4, 2, 1, 1, 1),
        "head.linear.bias": torch.tensor([-2.0, -2, 1, 1]),
    }
    save_file(weights, tmp_path / "model.safetensors", {"vesselseg": json.dumps(card)})
    scan = np.full((9, 6, 5), 230)
    scan[2:7, 3, 3] = scan[0, 0, 0] = 270
    mask = vesselseg.load_model(tmp_path).predict(scan, np.eye(4)).mask
    assert np.argwhere(mask == 5).tolist() == [[x, 3, 3] for x in range(2, 7)]


def test_a_checkpoint_of_version_1_resumes(tmp_path):
    shapes = {"0.weight": (2, 2, 1, 1, 1), "1.weight": (2,), "1.bias": (2,)}
    shapes = {f"encoder.0.{unit}.{name}": shape for unit in (0, 1) for name, shape in shapes.items()}
    shapes |= {"head.linear.weight": (4, 2, 1, 1, 1), "head.linear.bias": (4,)}
    weights = {name: torch.full(shape, float(index)) for index, (name, shape) in enumerate(shapes.items())}
    moments = {
        index: {"step": torch.tensor(7.0), "exp_avg": -weight, "exp_avg_sq": weight**2}
        for index, weight in enumerate(weights.values())
    }
    group = {"lr": 0.004, "betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": 0.01, "params": list(moments)}
    norms = {
        "running_mean": torch.ones(2),
        "running_var": torch.ones(2),
        "num_batches_tracked": torch.tensor(7),
    }
    buffers = {f"encoder.0.{unit}.1.{name}": value for unit in (0, 1) for name, value in norms.items()}
    stored = {
        "format_version": 1,
        "identity": {"seed": 0},
        "trainer": {f"network.{name}": value for name, value in (weights | buffers).items()},
        "optimizers": [{"state": moments, "param_groups": [group]}],
        "scaler": {},
        "step": 7,
        "seconds": 1.5,
        "log": [{"step": 7, "seconds": 1.5, "rate": 0.004, "loss": 0.9, "dice": 0.4}],
    }
    torch.save(stored, tmp_path / "checkpoint.pt")
    trainer = UNetTrainer(Plan(**PLAN_1), UNetSettings(patch_size=(8, 8, 8), batch_size=2, steps=14))
    loop = Loop(trainer, torch.device("cpu"), tmp_path, {})
    loop.resume(read_checkpoint(tmp_path))
    assert (loop.spent, loop.history.rows) == (0.5, stored["log"])
    for name, weight in trainer.network.named_parameters():
        assert weight.equal(weights[name])
        assert loop.optimizers[0].state[weight]["exp_avg"].equal(-weight)
