import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from vesselseg.networks.hessnet import HessNet
from vesselseg.networks.on_demand import Lattice, SparseLogits
from vesselseg.networks.vnet import VNet
from vesselseg.planners.topology import plan_levels


def random_vnet(spacing, depth, channels, classes, convolutions, local_contrast):
    levels = [level.model_dump() | {"width": 6} for level in plan_levels(spacing, (99, 99, 99), depth)]
    network = VNet(
        channels,
        classes,
        levels,
        "batch",
        [convolutions] * depth,
        [convolutions] * (depth - 1),
        local_contrast,
    )
    for name, weight in network.named_parameters():
        weight.data = torch.randn_like(weight) * (0.15 if weight.ndim == 5 else 0.3) + name.endswith(
            "1.weight"
        )
    return network.eval()


@torch.inference_mode()
def assert_on_demand_is_dense(network, scan):
    dense, sparse = network(scan)[0], network.on_demand(scan)
    seeds = np.zeros(sparse.lattice.shape, bool)
    seeds[0, -1, 0] = True
    grown = sparse.grown_from(seeds, least=-np.inf, fill=0, most_share=1)
    found = grown[:, *map(slice, scan.shape[2:])].float()
    torch.testing.assert_close(found, dense, atol=2e-3 * float(dense.std()), rtol=2e-3)


@settings(max_examples=12, deadline=None)
@given(
    st.sampled_from([(1, 1, 1), (5, 1, 1), (1, 3, 1)]),
    st.integers(2, 4),
    *[st.integers(1, 2)] * 3,
    st.booleans(),
    st.booleans(),
)
def test_a_vnet_on_demand_gives_its_own_logits(
    spacing, depth, channels, classes, convolutions, contrast, fold
):
    torch.manual_seed(0)
    network = random_vnet(spacing, depth, channels, classes, convolutions, contrast)
    if fold:
        network.fold()
    assert_on_demand_is_dense(network, torch.randn(1, channels, *np.multiply(network.multiple, (2, 1, 3))))


@pytest.mark.parametrize(("channels", "classes", "shape"), [(1, 1, (9, 12, 10)), (2, 3, (1, 5, 7))])
def test_hessnet_on_demand_gives_its_own_logits(channels, classes, shape):
    torch.manual_seed(0)
    assert_on_demand_is_dense(HessNet(channels, classes).eval(), 3 * torch.randn(1, channels, *shape))


def test_growth_follows_a_vessel_from_one_seed_and_no_other_vessel():
    truth = torch.full((1, 1, 20, 20, 20), -9.0)
    along = torch.arange(20)
    truth[0, 0, along, along, 3] = truth[0, 0, along, 4, 15] = -3.0
    lattice, seeds = Lattice((20, 20, 20)), np.zeros((20, 20, 20), bool)
    seeds[7, 7, 3] = True
    sparse = SparseLogits(lattice, (1, 1, 1), 1, lambda at: lattice.picked(truth, at).view(-1, 1, 1, 1, 1))
    grown = sparse.grown_from(seeds, least=-4, fill=-12, most_share=0.1)[0]
    assert (grown > -4).nonzero().tolist() == [[step, step, 3] for step in range(20)]
    assert grown[7, 7, 4] == -9 and grown[7, 4, 15] == -12
    assert sparse.grown_from(seeds, least=-10, fill=-12, most_share=0.1) is None
