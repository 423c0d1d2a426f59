import numpy as np
import pytest
import torch
from batchgenerators.transforms.spatial_transforms import MirrorTransform
from small_runs import SMALL, make_project

from vesselseg.preprocessing.targets import CLASS_BITS, CORE_BIT, IGNORED
from vesselseg.trainers.data.cases import assign_roles
from vesselseg.trainers.data.loader import PatchLoader
from vesselseg.trainers.data.planned import open_planned
from vesselseg.trainers.data.transforms import Mirror, augment
from vesselseg.trainers.data.warping import Warps, sampling_grid, warp_images
from vesselseg.trainers.settings import Settings

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Scans that are copies of their labels, so that any slip between the two shows."""
    project = make_project(tmp_path_factory.mktemp("loader"), labelled=4, unlabelled=1, planned=False)
    for label in (project.dataset / "labelsTr").iterdir():
        scan = project.dataset / "imagesTr" / label.name.replace(".nii", "_0000.nii")
        scan.write_bytes(label.read_bytes())
    (project.dataset / "imagesUn" / "twin_0000.nii.gz").write_bytes(
        (project.dataset / "imagesTr" / "mra_003_0000.nii.gz").read_bytes()
    )
    project.plan()
    return open_planned(project.dataset, project.workdir)


def loader_of(data, set_aside=None, **settings):
    chosen = Settings(**SMALL | {"batch_size": 16} | settings)
    return PatchLoader(
        data.store,
        ["mra_000"],
        data.plan,
        chosen,
        CPU,
        hidden={name: [box] for name, box in (set_aside or {}).items()},
    )


@pytest.mark.parametrize("transform", [Mirror([0, 1, 2], swap_in_plane=True), MirrorTransform()])
def test_labels_move_with_their_scans(data, transform):
    loader = loader_of(data, warped_patches=0.7, elastic_mm=7.5, vessel_patches=1)
    batch = augment(next(loader), [transform], np.random.default_rng(0))
    image = data.store.get("mra_000").image
    counted, vessels = batch["seg"] != IGNORED, batch["seg"] & CLASS_BITS == 1
    bright = (batch["data"] > float(image.min() + image.max()) / 2) & counted
    assert vessels.flatten(1).any(1).all()
    assert (bright != vessels).sum() < 0.01 * vessels.sum()
    assert (batch["seg"] == 1 + CORE_BIT).any()


def test_a_warp_by_a_quarter_turn_is_exact():
    cube = torch.randn(1, 1, 6, 6, 6)
    warps = Warps(np.array([[[1, 0, 0], [0, 0, 1], [0, -1, 0]]], float), None)
    assert warps.source_size((6, 6, 6)).tolist() == [6, 6, 6]
    turned = warp_images(cube, sampling_grid(warps, (6, 6, 6), (6, 6, 6), CPU))
    torch.testing.assert_close(turned, cube.rot90(1, (3, 4)))


def test_a_batch_depends_on_its_step_alone(data):
    first, second = loader_of(data), loader_of(data)
    batches = [next(first)["data"] for _ in range(3)]
    assert second.assemble(second.cut(2))["data"].equal(batches[2])
    assert not batches[0].equal(batches[1])


def test_a_slab_that_is_set_aside_is_never_taught(data):
    box = (slice(None), slice(10, 20), slice(None))
    loader = loader_of(data, {"mra_000": box}, patch_size=(40, 48, 48), warped_patches=0)
    ignored = next(loader)["seg"] == IGNORED
    assert ignored[:, :, :, 10:20].all()
    assert ignored.sum() == ignored[:, :, :, 10:20].numel()


def test_validation_scans_stay_out_of_the_pool_under_any_name(data):
    train = ["mra_000", "mra_001", "mra_002"]
    drawn = set()
    for seed in range(8):
        settings = Settings(**SMALL, labelled_cases=1, seed=seed)
        roles = assign_roles(train, ["mra_003"], data.fingerprint, data.store, settings)
        assert sorted(roles.fitted + roles.unlabelled) == [*train, "mra_un_000"]
        assert set(roles.set_aside) <= set(roles.fitted)
        drawn.add(*roles.fitted)
    assert drawn == set(train)
