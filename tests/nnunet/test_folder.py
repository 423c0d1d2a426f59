import json
import os
import pickle
import zipfile
from dataclasses import replace
from itertools import product

import nibabel
import numpy as np
import pytest
import torch
from nnunet_folders import (
    PATCH,
    bordered_scan,
    reference_crop,
    reference_resize,
    write_checkpoint,
    write_folder,
)
from scipy.ndimage import label
from small_runs import edit_json

from vesselseg.cli.main import main
from vesselseg.errors import InputError
from vesselseg.inference.export import export_onnx
from vesselseg.inference.loading import load_model
from vesselseg.networks.layers import normalization

CHECKPOINT = "fold_0/checkpoint_final.pth"
AFFINE = np.diag([-0.6, 0.45, 0.8, 1])


def reference_mask(networks, voxels, flips):
    """nnU-Net's prediction of a scan on AFFINE that, once resampled, needs two windows along one axis."""
    box, scores = reference_crop(voxels.T)
    volume = torch.tensor(reference_resize(scores, (6, 16, 24), 3), dtype=torch.float32)
    padded = torch.nn.functional.pad(volume, [0, 0, 0, 0, 1, 1])[None, None]
    bell = torch.exp(-0.5 * ((torch.arange(16) - 8) / 2) ** 2)
    sums, weights = torch.zeros(networks[0].classes + 1, 8, 16, 24), torch.zeros(24)
    for network, flip, start in product(networks, flips, (0, 8)):
        window = slice(start, start + 16)
        sums[..., window] += network(padded[..., window].flip(flip)).flip(flip)[0] * bell
        weights[window] += bell
    logits = [reference_resize(one.numpy(), scores.shape, 1) for one in (sums / weights)[:, 1:-1]]
    mask = np.zeros(voxels.T.shape, np.uint8)
    mask[box] = np.argmax(logits, axis=0)
    return mask.T


@pytest.mark.parametrize(("residual", "old"), list(product([False, True], repeat=2)))
def test_networks_give_the_reference_logits(tmp_path, monkeypatch, residual, old):
    (reference,) = write_folder(tmp_path, residual=residual, old=old, classes=2)
    (network,) = load_model(tmp_path, device="cpu").predictor.networks
    scans = torch.randn(2, 1, *PATCH, generator=torch.Generator().manual_seed(0))
    expected = reference(scans)
    torch.testing.assert_close(network(scans), expected[:, 1:] - expected[:, :1], atol=1e-3, rtol=0)
    monkeypatch.setattr("vesselseg.nnunet.networks._WINOGRAD_CHANNELS", 1)
    monkeypatch.setattr("vesselseg.nnunet.networks._WINOGRAD_PIXELS", 1)
    with torch.inference_mode():  # which convolves and normalises in place
        torch.testing.assert_close(network(scans), expected[:, 1:] - expected[:, :1], atol=1e-3, rtol=0)


def test_16_bits_leave_the_input_exact_and_the_logits_close(tmp_path):
    write_folder(tmp_path)
    exact = load_model(tmp_path, device="cpu", mirror=False, precision="fp32").predictor
    volume = np.random.default_rng(0).normal(size=(1, *PATCH)).astype(np.float32)
    fast, seen = replace(exact, dtype=torch.bfloat16), []
    expected = next(exact.logits(volume))
    exact.networks[0].register_forward_pre_hook(lambda _, inputs: seen.extend(inputs))
    assert (next(fast.logits(volume)) - expected).std() < 0.02 * expected.std()
    np.testing.assert_array_equal(seen[0][0], volume)


def test_instance_norm_and_its_gradient_equal_torchs():
    features = torch.randn(3, 4, 5, 6, 7).to(memory_format=torch.channels_last_3d).requires_grad_()
    ours, theirs = normalization("instance", 4)(features), torch.nn.InstanceNorm3d(4)(features)
    torch.testing.assert_close(ours, theirs)
    assert ours.is_contiguous(memory_format=torch.channels_last_3d)
    towards = torch.randn(ours.shape)
    torch.testing.assert_close(*(torch.autograd.grad(result, features, towards) for result in (ours, theirs)))


@pytest.mark.parametrize(
    ("classes", "flags", "flips"), [(1, ["--disable_tta"], [[]]), (2, [], [[], [2], [4], [2, 4]])]
)
def test_the_command_gives_the_reference_mask(tmp_path, classes, flags, flips):
    networks = write_folder(tmp_path / "model", classes=classes, folds=(0, 1))
    voxels, scan = bordered_scan((20, 18, 8)), tmp_path / "case_0000.nii.gz"
    nibabel.Nifti1Image(voxels, AFFINE).to_filename(scan)
    words = ["predict", "-i", scan, "-o", tmp_path / "out", "-m", tmp_path / "model", "--precision", "fp32"]
    assert main([*words, *flags]) == 0
    found, expected = nibabel.load(tmp_path / "out" / "case.nii.gz"), reference_mask(networks, voxels, flips)
    assert np.bincount(expected.ravel(), minlength=classes + 1).min() > 30
    assert (found.get_fdata() != expected).sum() <= 1
    np.testing.assert_allclose(found.affine, AFFINE)


@pytest.mark.parametrize(("unit", "scale"), [("micron", 1), ("micron", 1000), ("meter", 1)])
def test_plans_may_be_in_mm_or_in_the_unit_of_the_file(tmp_path, unit, scale):
    write_folder(tmp_path)
    model, voxels = load_model(tmp_path, mirror=False, precision="fp32"), bordered_scan((20, 18, 8))
    image = nibabel.Nifti1Image(voxels, AFFINE * [scale, scale, scale, 1])
    image.header.set_xyzt_units(unit)
    np.testing.assert_array_equal(model.predict(image).mask, model.predict(voxels, AFFINE).mask)
    with pytest.raises(InputError, match="too far"):
        model.predict(voxels, AFFINE * [1e-3, 1e-3, 1e-3, 1])


def test_early_plans_and_a_log_of_numpy_1_are_read(tmp_path):
    write_folder(tmp_path)
    plans = tmp_path / "plans.json"
    plans.write_text(plans.read_text().replace("per_channel", "by_modality"))
    with zipfile.ZipFile(tmp_path / CHECKPOINT) as archive:
        records = {name: archive.read(name) for name in archive.namelist()}
    assert any(b"numpy._core." in content for content in records.values())
    with zipfile.ZipFile(tmp_path / CHECKPOINT, "w") as archive:
        for name, content in records.items():
            archive.writestr(name, content.replace(b"numpy._core.", b"numpy.core."))
    assert load_model(tmp_path).prepare.keywords["settings"].normalization[0].intensities.mean == 60


def test_folds_are_chosen_as_for_a_run(tmp_path):
    write_folder(tmp_path, folds=(0, 2, "all"))
    best = tmp_path / "fold_3" / "checkpoint_best.pth"
    best.parent.mkdir()
    best.write_bytes((tmp_path / CHECKPOINT).read_bytes())

    def chosen(*arguments):
        return [file.parent.name for file in load_model(*arguments).files if file.suffix == ".pth"]

    assert chosen(tmp_path) == ["fold_0", "fold_2"]
    assert chosen(tmp_path, ["all", 2, 2]) == ["fold_all", "fold_2"]
    assert chosen(tmp_path / "fold_2") == ["fold_2"]
    assert chosen(best) == ["fold_3"]
    with pytest.raises(InputError, match="Finished folds: 0, 2, all"):
        load_model(tmp_path, [3])
    with pytest.raises(InputError, match="Leave out the folds"):
        load_model(tmp_path / "fold_2", [0])


def test_the_folders_postprocessing_keeps_the_largest_piece(tmp_path):
    write_folder(tmp_path, classes=2)
    voxels = bordered_scan((20, 18, 8))
    before = load_model(tmp_path, mirror=False).predict(voxels, AFFINE).mask
    pieces, count = label(before == 2, np.ones((3, 3, 3)))
    steps = {
        "postprocessing_fns": ["remove_all_but_largest_component_from_segmentation"],
        "postprocessing_kwargs": [{"labels_or_regions": 2}],
    }
    (tmp_path / "postprocessing.json").write_text(json.dumps(steps))
    after = load_model(tmp_path, mirror=False).predict(voxels, AFFINE).mask
    assert count > 1
    np.testing.assert_array_equal(after == 2, pieces == np.bincount(pieces[pieces > 0]).argmax())
    np.testing.assert_array_equal(after == 1, before == 1)


BASE = "plans.json/configurations/base"
OWN = "plans.json/configurations/3d_fullres"
KEYWORDS = f"{BASE}/architecture/arch_kwargs"


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        (f"{OWN}/patch_size", [16, 16], "2D"),
        (f"{OWN}/previous_stage", "3d_lowres", "cascade"),
        (f"{OWN}/patch_size", [1024, 1024, 1024], "too large"),
        (f"{OWN}/patch_size", [8, 16, 18], "multiple"),
        (f"{BASE}/inherits_from", "3d_fullres", "inherits from itself"),
        (f"{BASE}/architecture/network_class_name", "mine.PlainConvUNet", "mine.PlainConvUNet"),
        (f"{KEYWORDS}/nonlin", "os.system", "nonlin.*system"),
        (f"{KEYWORDS}/squeeze_excitation", True, "squeeze_excitation"),
        (f"{KEYWORDS}/features_per_stage", [4096] * 3, "do not fit"),
        (f"{KEYWORDS}/n_conv_per_stage", [10**9] * 3, "n_conv_per_stage"),
        (f"{BASE}/normalization_schemes", ["Mine"], "Mine"),
        (f"{BASE}/normalization_schemes", [], "how to normalise"),
        (f"{BASE}/resampling_fn_data", "resample_torch_fornnunet", "resample_torch_fornnunet"),
        (f"{BASE}/preprocessor_name", "Mine", "Mine"),
        (f"{BASE}/spacing", [0, 1, 1], "spacing"),
        ("plans.json/image_reader_writer", "NaturalImage2DIO", "NaturalImage2DIO"),
        ("dataset.json/labels/vessel1", [1, 2], "Region"),
        ("dataset.json/labels/more", 2, "do not fit"),
        ("dataset.json/labels", {f"class{value}": value for value in range(1, 257)}, "256 classes"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(tmp_path, place, value, message):
    write_folder(tmp_path)
    file, *parents, key = place.split("/")

    def change(content):
        for parent in parents:
            content = content[parent]
        content[key] = value

    edit_json(tmp_path / file, change)
    with pytest.raises(InputError, match=message):
        load_model(tmp_path)


class Calling:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


def test_a_checkpoint_runs_no_code(tmp_path):
    weights, marker = write_folder(tmp_path)[0].state_dict(), tmp_path / "marker"
    write_checkpoint(tmp_path / CHECKPOINT, weights, logging=Calling(os.mkdir, (str(marker),)))
    with pytest.raises(InputError, match="mkdir"):
        load_model(tmp_path)
    write_checkpoint(tmp_path / CHECKPOINT, weights, logging=Calling(np.savetxt, (str(marker), [1])))
    with pytest.raises(InputError, match="savetxt"):
        load_model(tmp_path)
    assert not marker.exists()


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (torch.zeros(1).expand(2**20, 2**20), "damaged"),
        (torch.full([4], torch.nan), "not numbers"),
        (torch.tensor(3), "own networks do not have"),
        (torch.zeros(5), "do not fit"),
    ],
)
def test_wrong_weights_are_refused(tmp_path, value, message):
    weights = write_folder(tmp_path)[0].state_dict()
    write_checkpoint(tmp_path / CHECKPOINT, weights | {"decoder.transpconvs.1.bias": value})
    with pytest.raises(InputError, match=message):
        load_model(tmp_path)


@pytest.mark.parametrize(
    ("index", "compression", "message"),
    [
        (pickle.dumps([]), zipfile.ZIP_STORED, "not a checkpoint"),
        (bytes(1000), zipfile.ZIP_DEFLATED, "compressed"),
    ],
    ids=["list", "compressed"],
)
def test_other_archives_are_refused(tmp_path, index, compression, message):
    write_folder(tmp_path)
    with zipfile.ZipFile(tmp_path / CHECKPOINT, "w", compression) as archive:
        archive.writestr("archive/data.pkl", index)
    with pytest.raises(InputError, match=message):
        load_model(tmp_path)


def test_a_changed_weight_or_a_cut_file_is_noticed(tmp_path):
    weight = write_folder(tmp_path)[0].weights["decoder.transpconvs.0.weight"].numpy().tobytes()
    whole = (tmp_path / CHECKPOINT).read_bytes()
    for damaged in (whole.replace(weight, bytes(len(weight))), whole[: len(whole) // 2]):
        (tmp_path / CHECKPOINT).write_bytes(damaged)
        with pytest.raises(InputError, match="damaged"):
            load_model(tmp_path)


def test_export_refuses_it_by_name(tmp_path):
    write_folder(tmp_path)
    with pytest.raises(InputError, match="nnU-Net"):
        export_onnx(tmp_path, tmp_path / "model.onnx")
