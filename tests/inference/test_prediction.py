import json
import os
import shutil
from dataclasses import replace

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from small_runs import dice, make_project

import vesselseg
from vesselseg import InputError
from vesselseg.cli.main import main
from vesselseg.geometry.orientation import Layout
from vesselseg.inference.predictor import Predictor
from vesselseg.networks.base import Network
from vesselseg.postprocessing.pipeline import Postprocessing
from vesselseg.postprocessing.steps import GapRepair

layouts = st.builds(Layout, st.permutations(range(3)).map(tuple), st.tuples(*[st.booleans()] * 3))


@pytest.fixture(scope="module")
def model(trained):
    return vesselseg.load_model(trained.result.folder.parent)


@pytest.fixture(scope="module")
def scan(trained):
    return trained.dataset / "imagesTs" / "mra_ts_000_0000.nii.gz"


@pytest.fixture
def scans(trained, tmp_path):
    return shutil.copytree(trained.dataset / "imagesTs", tmp_path / "scans")


def voxels(path):
    return np.asarray(nib.load(path).dataobj)


def test_the_command_writes_masks_and_aligned_probabilities(trained, scans, tmp_path):
    out = tmp_path / "out"
    assert main(["predict", "-i", scans, "-o", out, "-m", trained.result.folder, "--save-probabilities"]) == 0
    for case in ("mra_ts_000", "mra_ts_001"):
        label = nib.load(trained.dataset / "labelsTs" / f"{case}.nii.gz")
        mask, probabilities = (nib.load(out / part / f"{case}.nii.gz") for part in ("", "probabilities"))
        assert dice(mask.dataobj, label.dataobj) > 0.7
        assert dice(probabilities.get_fdata() > 0.5, label.dataobj) > 0.6
        assert probabilities.get_fdata().max() == pytest.approx(1, abs=0.01)
        assert np.array_equal(mask.affine, label.affine) and np.array_equal(
            probabilities.affine, label.affine
        )


def test_every_kind_of_source_gives_the_same_mask_in_silence(model, scan, capfd):
    image = nib.load(scan)
    expected = model.predict(scan).mask
    for source in ((str(scan),), (image,), (sitk.ReadImage(scan),), (image.get_fdata(), image.affine)):
        assert np.array_equal(model.predict(*source).mask, expected)
    assert capfd.readouterr() == ("", "")


@settings(max_examples=12)
@given(
    layout=layouts,
    stretch=st.tuples(*[st.floats(0.7, 1.6)] * 3),
    unit=st.sampled_from(["mm", "micron", "meter"]),
)
def test_the_mask_is_the_same_in_the_patient_however_the_scan_is_stored(
    model, scan, tmp_path_factory, layout, stretch, unit
):
    original, affine = voxels(scan), nib.load(scan).affine @ np.diag([*stretch, 1])
    factor = {"mm": 1, "micron": 1000, "meter": 0.001}[unit]
    stored = np.diag([factor] * 3 + [1]) @ layout.apply_to_affine(affine, original.shape)
    image = nib.Nifti1Image(layout.apply(original), stored)
    image.header.set_xyzt_units(unit)
    folder = tmp_path_factory.mktemp("layout")
    nib.save(image, folder / "a.nii")
    mask = nib.load(vesselseg.predict(folder / "a.nii", folder / "out", model).done["a"])
    assert np.array_equal(layout.undo(np.asarray(mask.dataobj)), model.predict(original, affine).mask)
    assert np.array_equal(mask.affine, nib.load(folder / "a.nii").affine)
    assert mask.header.get_xyzt_units()[0] == unit


@pytest.mark.parametrize("shape", [(48, 48, 1), (5, 7, 3)])
def test_scans_smaller_than_a_patch(model, scan, shape):
    box = tuple(slice(20 - size // 2, 20 - size // 2 + size) if size < 48 else slice(None) for size in shape)
    assert model.predict(voxels(scan)[box], nib.load(scan).affine).mask.shape == shape


def test_ct_filler_does_not_change_the_mask(tmp_path):
    project = make_project(tmp_path, kind="ct")
    model = vesselseg.load_model(project.train("all", steps=3, settings={"calibrate": False})[0].folder)
    image, results = nib.load(project.dataset / "imagesTr" / "ct_000_0000.nii.gz"), []
    for filler in (-1024, -2048, -3024):
        filled = np.asarray(image.dataobj).copy()
        filled[:9] = filler
        results.append(model.predict(filled, image.affine, probabilities=True).probabilities)
    assert results[0].std() > 0
    assert np.array_equal(results[0], results[1]) and np.array_equal(results[0], results[2])


def test_a_bad_scan_fails_alone_and_leaves_no_older_mask(trained, scans, tmp_path, capsys):
    words = ["predict", "-i", scans, "-o", tmp_path / "out", "-m", trained.result.folder]
    assert main(words) == 0
    broken = scans / "mra_ts_000_0000.nii.gz"
    broken.write_bytes(broken.read_bytes()[:5000])
    assert main(words) == 1
    assert "cut off" in capsys.readouterr().err
    assert [path.name for path in (tmp_path / "out").glob("*.nii.gz")] == ["mra_ts_001.nii.gz"]


def test_a_rerun_keeps_current_masks_and_never_destroys_an_edited_one(model, scans, tmp_path):
    first, second = vesselseg.predict(scans, tmp_path / "out", model).done.values()
    written = second.stat().st_mtime_ns
    nib.save(nib.Nifti1Image(1 - voxels(first), nib.load(first).affine), first)
    edited = first.read_bytes()
    vesselseg.predict(scans, tmp_path / "out", model)
    assert second.stat().st_mtime_ns == written and first.read_bytes() == edited
    vesselseg.predict(scans, tmp_path / "out", model, overwrite=True)
    [kept] = (tmp_path / "out" / "replaced").rglob("*.nii.gz")
    assert kept.read_bytes() == edited
    assert voxels(first).any()


def test_another_scan_of_the_same_name_size_and_date_gets_its_own_mask(model, scans, tmp_path):
    for scan in sorted(scans.iterdir()):
        nib.save(nib.load(scan), tmp_path / "scan.nii")
        os.utime(tmp_path / "scan.nii", (0, 0))
        [mask] = vesselseg.predict(tmp_path / "scan.nii", tmp_path / "out", model).done.values()
        assert np.array_equal(voxels(mask), model.predict(scan).mask)


def test_an_output_never_lands_on_an_input_or_a_label(model, trained, scan, tmp_path):
    shutil.copy(scan, tmp_path / "a.nii.gz")
    for source, output in ((tmp_path, tmp_path), (scan, trained.dataset / "labelsTs")):
        with pytest.raises(InputError, match="Write elsewhere"):
            vesselseg.predict(source, output, model)


def test_nothing_is_marked_outside_a_mask(model, scan, tmp_path):
    region = np.zeros(voxels(scan).shape, np.uint8)
    region[:24] = 1
    nib.save(nib.Nifti1Image(region, nib.load(scan).affine), tmp_path / "region.nii.gz")
    [path] = vesselseg.predict(scan, tmp_path / "out", model, masks=tmp_path / "region.nii.gz").done.values()
    assert not voxels(path)[24:].any()
    assert dice(voxels(path), model.predict(scan).mask * region) > 0.9


def test_parts_cover_each_case_once(model, scans, tmp_path):
    parts = [vesselseg.predict(scans, tmp_path / "out", model, parts=3, part=part).done for part in range(3)]
    assert [list(part) for part in parts] == [["mra_ts_000"], ["mra_ts_001"], []]


def test_prediction_goes_on_with_smaller_tiles_when_memory_runs_out(model, scan, monkeypatch):
    expected, average = model.predict(scan).mask, Predictor._average

    def scarce(self, *arguments):
        if self.memory_share > 0.1:
            raise torch.OutOfMemoryError
        return average(self, *arguments)

    monkeypatch.setattr(Predictor, "_average", scarce)
    assert np.array_equal(model.predict(scan).mask, expected)


def test_bridges_are_listed_in_patient_coordinates(model, tmp_path):
    class Thresholding(Network):
        reach = (0, 0, 0)

        def forward(self, scans):
            return 12 * (scans - scans.min()) / (scans.max() - scans.min()) - 6

    image = np.zeros((60, 20, 20), np.int16)
    image[5:55, 9:12, 9:12], image[29:31, 9:12, 9:12] = 100, 42
    nib.save(nib.Nifti1Image(image, np.diag([-0.6, 0.6, 0.6, 1])), tmp_path / "a.nii")
    repairing = replace(
        model,
        predictor=replace(model.predictor, networks=[Thresholding()]),
        postprocessing=Postprocessing(gap_repair=GapRepair(max_gap_mm=4, min_probability=0.1)),
    )
    assert voxels(vesselseg.predict(tmp_path / "a.nii", tmp_path / "out", repairing).done["a"])[
        5:55, 10, 10
    ].all()
    [bridge] = pd.read_csv(tmp_path / "out" / "bridges" / "a.csv").itertuples()
    assert (bridge.from_r_mm + bridge.to_r_mm) / 2 == pytest.approx(-0.6 * 29.5, abs=0.7)
    assert bridge.from_s_mm == pytest.approx(6, abs=0.7)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda card: card["network"].update(name="os:system"), "There is no network"),
        (lambda card: card["network"]["settings"]["levels"][0].update(width=10**6), "do not fit"),
        (lambda card: card.update(format_version=2), "format_version"),
    ],
)
def test_a_model_file_names_no_code_and_claims_no_size_that_it_lacks(trained, tmp_path, change, message):
    original = trained.result.folder / "model.safetensors"
    with safe_open(original, "pt") as file:
        card = json.loads(file.metadata()["vesselseg"])
    assert str(trained.dataset.parent) not in str(card) and "mra_00" not in str(card)
    change(card)
    save_file(load_file(original), tmp_path / "model.safetensors", {"vesselseg": json.dumps(card)})
    with pytest.raises(InputError, match=message):
        vesselseg.load_model(tmp_path)


def test_a_pickle_is_not_a_model(trained):
    with pytest.raises(InputError, match="not a model file"):
        vesselseg.load_model(trained.result.folder / "checkpoint.pt")
