import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from small_runs import dice, edit_json, make_project
from tubes import axis_distance, scanned

import vesselseg
from vesselseg.cli.main import main
from vesselseg.inference.plausibility import Traits, shape_doubts
from vesselseg.io.formats.nifti import write_nifti
from vesselseg.phantoms.generator import make_phantom

HEAD = make_phantom(shape=(64, 64, 56), seed=5)


@pytest.fixture(scope="module")
def model(trained):
    return vesselseg.load_model(trained.result.folder)


def test_traits_of_a_known_tube():
    tube = axis_distance((40, 40, 40), (0.5,) * 3, direction=(3, 2, 1)) <= 2
    traits = Traits.of(scanned(tube, tissue=0, blood=4, noise=0.2)[None], tube, (0.5,) * 3)
    assert (traits.width, traits.contrast) == pytest.approx((4, 4), rel=0.2)
    assert traits.volume == tube.sum() / 8


@pytest.mark.parametrize(
    ("sizes", "dropped", "words"),
    [
        ([], 0, "No vessel"),
        ([700], 0, "fills 70%"),
        ([5] * 20 + [40], 0, "specks"),
        ([100], 900, "90% of what"),
    ],
)
def test_a_mask_that_is_no_tree_is_doubted(sizes, dropped, words):
    assert shape_doubts(np.array([100, 40]), 1000, dropped_voxels=50) == []
    assert words in shape_doubts(np.array(sizes, int), 1000, dropped_voxels=dropped)[0]


@given(
    cuts=st.tuples(*[st.integers(0, 14)] * 3), pads=st.tuples(*[st.integers(0, 20)] * 3), masked=st.booleans()
)
def test_framing_does_not_change_the_mask(model, cuts, pads, masked):
    whole = model.predict(HEAD.image, HEAD.grid.affine).mask
    box = tuple(slice(cut, None) for cut in cuts)
    image = HEAD.image * (axis_distance(HEAD.image.shape, direction=(0, 0, 1)) < 26) if masked else HEAD.image
    framed = model.predict(np.pad(image[box], [(pad, 0) for pad in pads]), HEAD.grid.affine)
    away = (slice(4, None),) * 3
    assert dice(framed.mask[tuple(slice(pad, None) for pad in pads)][away], whole[box][away]) > 0.9
    assert not framed.warnings


def test_ct_given_to_an_mra_model_is_named_in_the_output_and_the_table(trained, tmp_path, capsys):
    for name, phantom in {"head": HEAD, "chest": make_phantom("ct", shape=(48, 48, 40))}.items():
        write_nifti(tmp_path / "scans" / f"{name}.nii.gz", phantom.image, phantom.grid)
    assert (
        main(["predict", "-i", tmp_path / "scans", "-o", tmp_path / "out", "-m", trained.result.folder]) == 0
    )
    assert "chest: It looks like CT" in capsys.readouterr().err
    _, chest, head = (tmp_path / "out" / "cases.csv").read_text().splitlines()
    assert "looks like CT" in chest and head.endswith(",")


def test_far_coarser_voxels_are_named(model):
    assert any(
        "voxels are 2.4 mm" in one
        for one in model.predict(HEAD.image[..., ::4], HEAD.grid.affine * [1, 1, 4, 1]).warnings
    )


def test_a_model_that_scales_by_all_voxels_warns_of_other_framing(tmp_path):
    project = make_project(tmp_path, labelled=3)
    edit_json(
        project.folder / "plans.json",
        lambda plan: plan["preprocessing"].update(normalization=[{"method": "per_scan"}]),
    )
    project.plan()
    [fold] = project.train(steps=2, settings={"calibrate": False})
    like = make_phantom(shape=(48, 48, 40), seed=9)

    def doubts_framing(folder, image):
        return "all its voxels" in "".join(
            vesselseg.load_model(folder).predict(image, like.grid.affine).warnings
        )

    assert not doubts_framing(fold.folder, like.image)
    assert doubts_framing(fold.folder, np.pad(like.image, 12))
    assert doubts_framing(fold.folder.rename(tmp_path / "moved"), like.image)
