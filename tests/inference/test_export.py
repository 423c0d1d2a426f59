import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
import onnxruntime
import pytest
import torch

from vesselseg.cli.main import main
from vesselseg.errors import InputError
from vesselseg.inference import export
from vesselseg.inference.export import export_onnx
from vesselseg.inference.loading import load_model
from vesselseg.inference.model_file import ModelCard, save_model

LEVELS = [
    {"stride": [1, 2, 2], "kernel": [1, 3, 3], "width": 4},
    {"stride": [2, 2, 2], "kernel": [3, 3, 3], "width": 8},
]
VNET = {"levels": LEVELS, "norm": "batch", "encoder": [1, 2], "decoder": [1]}
UNETR = {"levels": LEVELS, "norm": "instance", "size": [8, 16, 16], "layers": 1, "heads": 2}


def write_fold(run, fold, name, settings, *, channels=1, labels=None, threshold=0.5, context=None, **more):
    card = ModelCard(
        channels=["MRA"] * channels,
        labels={"names": labels or {"vessel": 1}},
        preprocessing={
            "spacing_mm": [1, 1, 1],
            "tolerance": [1.2] * 3,
            "normalization": [{"method": "levels"}] * channels,
        },
        mirror_axes=[2],
        trainer="UNetTrainer",
        network={"name": name, "settings": settings},
        parameters=0,
        patch_size=[8, 16, 16],
        postprocessing={"threshold": threshold},
        context=context,
        training={"init": str(run)},
        **more,
    )
    torch.manual_seed(fold)
    network = card.network.build(card)
    network(3 * torch.randn(2, channels, 8, 16, 16))  # moves the batch norms off the identity
    save_model(
        run / f"fold_{fold}" / "model.safetensors",
        card,
        network,
        context and card.context.network.build(card),
    )
    return run


def assert_same_probabilities(run, file, shapes):
    session = onnxruntime.InferenceSession(file)
    predictor = load_model(run, device="cpu", precision="fp32").predictor
    for shape in shapes:
        scans = torch.randn(shape)
        logits = torch.stack([network(scans) for network in predictor.networks]).mean(0)
        expected = torch.cat([torch.zeros_like(logits[:, :1]), logits], dim=1).softmax(1)[:, 1:]
        assert expected.std() > 1e-3
        (found,) = session.run(["probabilities"], {"scans": scans.numpy()})
        np.testing.assert_allclose(found, expected, atol=2e-5)
    return json.loads(session.get_modelmeta().custom_metadata_map["vesselseg"])


def test_folds_become_one_quiet_file_without_paths(tmp_path):
    run, file = tmp_path / "run", tmp_path / "out" / "model.onnx"
    for fold, threshold in enumerate([0.3, 0.5]):
        write_fold(run, fold, "vnet", VNET, channels=2, labels={"vein": 5, "artery": 2}, threshold=threshold)
    words = [sys.executable, "-m", "vesselseg", "export", "-m", run, "-o", file]
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == (f"Wrote {file}\n", "")
    assert list(file.parent.iterdir()) == [file]
    for private in (str(tmp_path), str(Path(export.__file__).parent), "site-packages"):
        assert private.encode() not in file.read_bytes()

    settings = assert_same_probabilities(run, file, [(1, 2, 2, 4, 4), (3, 2, 10, 24, 12)])
    assert list(settings["labels"].items()) == [("artery", 2), ("vein", 5)]
    assert settings["postprocessing"]["threshold"] == pytest.approx(0.4)
    assert settings["preprocessing"]["spacing_mm"] == [1, 1, 1]
    assert (settings["folds"], settings["tiling"]["method"], settings["tiling"]["multiple"]) == (
        2,
        "halo",
        [2, 4, 4],
    )


@pytest.mark.parametrize(
    ("name", "settings", "shapes", "fixed_size"),
    [
        ("hessnet", {}, [(1, 1, 1, 9, 7), (3, 1, 11, 6, 13)], None),
        ("vnet", VNET | {"norm": "instance"}, [(1, 1, 4, 20, 8), (3, 1, 8, 8, 12)], None),
        ("unetr", UNETR, [(1, 1, 8, 16, 16), (3, 1, 8, 16, 16)], [8, 16, 16]),
    ],
)
def test_onnxruntime_gives_the_same_probabilities(tmp_path, name, settings, shapes, fixed_size):
    run = write_fold(tmp_path, 0, name, settings)
    file = export_onnx(str(run), str(tmp_path / "model.onnx"))
    assert assert_same_probabilities(run, file, shapes)["tiling"]["fixed_size"] == fixed_size


def test_a_cascade_with_local_contrast_is_one_graph(tmp_path):
    settings = VNET | {"local_contrast": True}
    context = {
        "factor": [1, 2, 2],
        "patch_size": [8, 16, 16],
        "network": {"name": "vnet", "settings": settings},
    }
    run = write_fold(tmp_path, 0, "vnet", settings, context=context)
    session = onnxruntime.InferenceSession(export_onnx(run, tmp_path / "model.onnx"))
    predictor = load_model(run, device="cpu", precision="fp32").predictor
    scan = 4 * np.random.default_rng(0).standard_normal((1, 6, 24, 40), np.float32)
    logits, alone = (
        np.concatenate(list(one.logits(scan)), 1) for one in (predictor, replace(predictor, coarse=None))
    )
    assert (alone - logits).mean() > 0.3
    (found,) = session.run(None, {"scans": scan[None]})
    np.testing.assert_allclose(np.log(found[0] / (1 - found[0])), logits, atol=0.02)


def test_the_small_copy_is_in_the_graph(tmp_path):
    run = write_fold(tmp_path, 0, "vnet", VNET, small_copy=[1, 2, 2])
    session = onnxruntime.InferenceSession(export_onnx(run, tmp_path / "model.onnx"))
    predictor = load_model(run, device="cpu", precision="fp32").predictor
    scan = 8 * np.random.default_rng(0).standard_normal((1, 6, 24, 40), np.float32)
    logits, alone = (
        np.concatenate(list(one.logits(scan)), 1) for one in (predictor, replace(predictor, small_copy=None))
    )
    assert (logits >= alone).all() and (logits > alone).mean() > 0.05
    (found,) = session.run(None, {"scans": scan[None]})
    np.testing.assert_allclose(found[0], 1 / (1 + np.exp(-logits)), atol=2e-3)


def test_the_example_in_the_docs_gives_the_mask_of_predict(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = write_fold(
        tmp_path,
        0,
        "vnet",
        VNET | {"levels": LEVELS[:1], "encoder": [1], "decoder": []},
        threshold=15.5 / 255,
    )
    export_onnx(run, "vessels.onnx")
    voxels = np.random.default_rng(0).normal(100, 20, (21, 18, 9)).astype(np.float32)
    nibabel.Nifti1Image(voxels, np.eye(4)).to_filename("scan.nii.gz")
    page = (Path(__file__).parents[2] / "docs" / "export.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    expected = load_model(run, precision="fp32").predict("scan.nii.gz").mask
    assert 0.1 < expected.mean() < 0.9
    assert (nibabel.load("mask.nii.gz").get_fdata() == expected).mean() > 0.995


def test_the_model_cannot_be_the_output(tmp_path):
    model = write_fold(tmp_path, 0, "hessnet", {}) / "fold_0" / "model.safetensors"
    with pytest.raises(InputError, match=r"ends in \.onnx"):
        export_onnx(model, model)


def test_without_the_extra_it_says_how_to_install_it(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert main(["export", "-m", tmp_path, "-o", tmp_path / "model.onnx"]) == 2
    assert "pip install onnx onnxscript" in capsys.readouterr().err
