from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from vesselseg.geometry.grid import round_up
from vesselseg.inference.loading import ready_predictor
from vesselseg.inference.tiling import gaussian_windows, halo_windows
from vesselseg.networks.base import Network
from vesselseg.networks.hessnet import HessNet
from vesselseg.networks.vnet import VNet
from vesselseg.planners.topology import plan_levels

shapes = st.tuples(*[st.integers(1, 40)] * 3)


class Scaled(Network):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def forward(self, scans):
        return self.factor * scans


def predictor_of(*networks, classes=1, patch=(8, 12, 16), **changes):
    return replace(ready_predictor(networks, classes, patch, torch.device("cpu"), torch.float32), **changes)


def whole(predictor, volume):
    return np.concatenate(list(predictor.logits(volume)), axis=1)


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def planned_vnet(spacing, depth):
    levels = [level.model_dump() | {"width": 6} for level in plan_levels(spacing, (99, 99, 99), depth)]
    network = VNet(1, 2, levels, "batch", [1] * (depth - 1) + [2], [1] * (depth - 1))
    for weight in network.parameters():
        if weight.ndim == 5:  # or the deep levels would be too faint for a short halo to show
            torch.nn.init.kaiming_normal_(weight)
    return network


@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (lambda: HessNet(1, 2), (37, 41, 33)),
        (lambda: planned_vnet((1, 1, 1), 3), (101, 18, 110)),
        (lambda: planned_vnet((5, 1, 1), 4), (37, 190, 20)),
    ],
)
def test_tiles_with_a_halo_give_the_output_of_the_whole_volume(build, shape):
    torch.manual_seed(0)
    network, volume = build(), noise(1, *shape)
    tiled = predictor_of(network, classes=2, memory_share=1e-4)
    assert sum(len(axis) > 1 for axis in tiled._windows(shape)) >= 2
    margins = [(0, 0)] + [
        (0, round_up(size, step) - size) for size, step in zip(shape, network.multiple, strict=True)
    ]
    expected = network(torch.from_numpy(np.pad(volume, margins, "edge"))[None])[0]
    expected = expected[:, : shape[0], : shape[1], : shape[2]]
    np.testing.assert_allclose(whole(tiled, volume), expected, atol=1e-4, rtol=1e-3)


@given(shapes)
def test_blended_windows_of_an_ensemble_give_its_mean(shape):
    volume = noise(1, *shape)
    np.testing.assert_allclose(whole(predictor_of(Scaled(1), Scaled(3)), volume), 2 * volume, atol=1e-4)


def test_mirroring_makes_the_output_mirror_with_its_input():
    torch.manual_seed(0)
    plain, volume = predictor_of(HessNet(1, 1)), noise(1, 9, 10, 11)
    flipped = volume[..., ::-1].copy()
    expected = (whole(plain, volume) + whole(plain, flipped)[..., ::-1]) / 2
    np.testing.assert_allclose(whole(replace(plain, mirror_axes=[2]), volume), expected, atol=1e-3)


def test_gaussian_windows_lie_where_nnunets_do():
    assert [window.read.start for window in gaussian_windows([110], [64])[0]] == [0, 23, 46]


def test_halo_tiles_stay_within_their_budget_and_waste_little():
    shape = (250, 1024, 1024)
    windows = halo_windows(shape, (28,) * 3, (8,) * 3, voxels=40_000_000, planes=999)
    lengths = [[window.read.stop - window.read.start for window in axis] for axis in windows]
    assert np.prod([max(axis) for axis in lengths]) <= 40_000_000
    assert np.prod([sum(axis) for axis in lengths]) < 1.4 * np.prod(shape)


def test_halos_add_under_half_to_the_work_on_a_large_ct_in_float32():
    levels = [level.model_dump() for level in plan_levels((1, 1, 1), (64,) * 3, 4)]
    network = VNet(1, 1, levels, "batch", [1, 1, 1, 2], [1, 1, 1], local_contrast=True)
    shape = (300, 512, 512)
    read = [
        sum(one.read.stop - one.read.start for one in axis) for axis in predictor_of(network)._windows(shape)
    ]
    assert np.prod(read) < 1.5 * np.prod(shape)
