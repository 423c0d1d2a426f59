import pytest
import torch

from vesselseg.networks.base import Network
from vesselseg.networks.checks import check_network
from vesselseg.networks.hessnet import HessNet
from vesselseg.networks.unetr import Unetr
from vesselseg.networks.vnet import VNet
from vesselseg.planners.topology import plan_levels

LEVELS = [level.model_dump() | {"width": 6} for level in plan_levels((3, 1, 1), (64, 64, 64), 3)]


@pytest.mark.parametrize("norm", ["batch", "instance"])
@pytest.mark.parametrize("local_contrast", [False, True])
def test_the_v_net_keeps_the_rules(norm, local_contrast):
    torch.manual_seed(0)
    check_network(VNet(2, 3, LEVELS, norm, [1, 1, 2], [1, 1], local_contrast), channels=2, classes=3)


def test_hessnet_and_unetr_keep_the_rules():
    check_network(HessNet(1, 2), channels=1, classes=2)
    check_network(Unetr(1, 1, LEVELS, "batch", (8, 16, 16), 1, 2), channels=1, classes=1, size=(8, 16, 16))


class Blur(Network):
    reach = (2, 2, 2)

    def __init__(self, fault):
        super().__init__()
        self.fault, self.layer = fault, torch.nn.Conv3d(1, 2 if fault == "logits" else 1, 5, padding=2)
        self.reach = (2, 1, 2) if fault == "reach" else self.reach

    def forward(self, scans):
        if self.fault == "multiple":
            scans = scans.unflatten(-1, (-1, 2)).flatten(-2)
        return self.layer(scans)

    def fold(self):
        self.layer.bias.data += self.fault == "fold"


@pytest.mark.parametrize("rule", ["logits", "multiple", "reach", "fold"])
def test_a_broken_rule_is_named(rule):
    check_network(Blur(None), channels=1, classes=1)
    with pytest.raises(AssertionError, match=f"^{rule}:"):
        check_network(Blur(rule), channels=1, classes=1)
