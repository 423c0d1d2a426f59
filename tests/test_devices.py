"""`pytest -m gpu` compares this machine's GPU with its CPU. Without a GPU, it compares 16 bits with 32."""

from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
import torch
from small_runs import dice

import vesselseg
from vesselseg import InputError
from vesselseg.inference import device as devices
from vesselseg.inference.device import autocast, choose_device, fast_dtype, move_to
from vesselseg.networks.hessnet import HessNet
from vesselseg.networks.unetr import Unetr
from vesselseg.networks.vnet import VNet
from vesselseg.planners.topology import plan_levels
from vesselseg.trainers.engine.optimizers import Muon, orthogonalized

DEVICE = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
LEVELS = [level.model_dump() | {"width": 16} for level in plan_levels((1, 1, 1), (64,) * 3, 2)]
NETWORKS = {
    "vnet": lambda: VNet(1, 2, LEVELS, "batch", [1, 2], [1], local_contrast=True),
    "instance norm": lambda: VNet(1, 2, LEVELS, "instance", [1, 2], [1]),
    "hessnet": lambda: HessNet(1, 2),
    "unetr": lambda: Unetr(1, 2, LEVELS, "batch", (16, 16, 16), 1, 2),
}


def similarity(first, second):
    return torch.cosine_similarity(first.flatten().float().cpu(), second.flatten(), 0).item()


@pytest.mark.gpu
@pytest.mark.parametrize("name", NETWORKS)
def test_a_networks_logits_and_gradients_are_the_cpus(name):
    torch.manual_seed(0)
    device, reference, scans = choose_device(DEVICE), NETWORKS[name](), torch.randn(2, 1, 16, 16, 16)
    network = move_to(deepcopy(reference), device)
    with autocast(device, fast_dtype(device)):
        found = network(scans.to(device))
    expected = reference(scans)
    assert similarity(found - found.mean(), expected - expected.mean()) > 0.99
    for logits in (found, expected):
        logits.float().square().sum().backward()
    gradients = [
        torch.cat([weight.grad.flatten() for weight in one.parameters()]) for one in (network, reference)
    ]
    assert similarity(*gradients) > 0.98


@pytest.mark.gpu
def test_training_steps_give_the_cpus_loss(trained, tmp_path):
    losses = []
    for device, precision in ((DEVICE, "auto"), ("cpu", "fp32")):
        settings = {"precision": precision, "calibrate": False, "intensity_augmentation": 0}
        [fold] = trained.train("all", name=f"{device}_{precision}", steps=5, device=device, settings=settings)
        losses.append(pd.read_csv(fold.folder / "log.csv")["loss"].iloc[-1])
        fold.folder.parent.rename(tmp_path / fold.folder.parent.name)
    assert losses[0] == pytest.approx(losses[1], rel=0.1)


@pytest.mark.gpu
def test_prediction_and_drafts_give_the_cpus_mask(trained):
    scan = trained.dataset / "imagesTs" / "mra_ts_000_0000.nii.gz"
    ours, reference = (
        vesselseg.load_model(trained.result.folder, **options).predict(scan).mask
        for options in ({"device": DEVICE}, {"device": "cpu", "precision": "fp32"})
    )
    assert dice(ours, reference) > 0.98  # 16 bits move a few wall voxels of so briefly trained a model
    assert dice(*(vesselseg.draft_scan(scan, device=device).mask for device in (DEVICE, "cpu"))) > 0.98


@pytest.fixture
def two_cards(monkeypatch):
    chosen = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", chosen.append)
    monkeypatch.setattr(devices, "_try_convolution", lambda device: None)
    return chosen


def test_the_chosen_card_becomes_the_current_one(two_cards, monkeypatch):
    choose_device("cuda:1")
    monkeypatch.setenv("LOCAL_RANK", "1")
    choose_device("auto")
    assert two_cards == [torch.device("cuda", 1)] * 2


def test_a_card_without_kernels_leaves_the_work_to_the_cpu(two_cards, monkeypatch, caplog):
    def fail(device):
        raise RuntimeError("CUDA error: no kernel image is available\nmore")

    monkeypatch.setattr(devices, "_try_convolution", fail)
    assert choose_device("auto").type == "cpu"
    assert "no kernel image is available" in caplog.text
    with pytest.raises(InputError, match="cannot compute on cuda:0"):
        choose_device("cuda")


def test_a_step_that_cannot_be_compiled_goes_on_without(trained, tmp_path, monkeypatch, caplog):
    def no_compiler(graph, inputs):
        raise RuntimeError("no C compiler")

    real = torch.compile
    monkeypatch.setattr(torch, "compile", lambda module, mode: real(module, backend=no_compiler))
    [fold] = trained.train("all", name="compiled", steps=3, settings={"compile": True, "calibrate": False})
    assert pd.read_csv(fold.folder / "log.csv")["step"].iloc[-1] == 3
    fold.folder.parent.rename(tmp_path / "compiled")
    assert "cannot be compiled" in caplog.text


def test_float32_reaches_muon():
    weight = torch.nn.Parameter(torch.zeros(16, 32))
    weight.grad = torch.randn(16, 32)
    Muon([weight], 1.0, 0.0, "fp32").step()
    np.testing.assert_allclose(weight.detach(), -0.2 * 32**0.5 * orthogonalized(weight.grad), atol=1e-4)
