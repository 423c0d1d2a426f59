from copy import deepcopy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from references import import_monai

from vesselseg.networks import vnet
from vesselseg.networks.base import class_probabilities
from vesselseg.networks.discriminator import Discriminator
from vesselseg.networks.hessnet import HessNet, hessian
from vesselseg.networks.layers import convolution, pack, unpack
from vesselseg.networks.multi_view import MultiView, join_views, split_views
from vesselseg.networks.unetr import Unetr
from vesselseg.networks.vnet import VNet
from vesselseg.trainers.unet import paper_levels


def count(module):
    return sum(weight.numel() for weight in module.parameters())


def test_sizes_are_the_published_ones():
    assert count(HessNet(1, 1)) == 6630
    assert count(MultiView(torch.nn.Identity(), 1, (96, 96, 96), (1, 1, 1))) == 7240
    assert count(Discriminator(1, 1, 64, 2)) == 2_756_097
    paper = VNet(1, 1, paper_levels([16, 32, 64, 128, 256]), "instance", [1, 2, 3, 3, 3], [1, 2, 3, 3])
    # Two things in the published network change nothing: a bias before a norm, and the background's logit.
    biases = sum(layer.out_channels for layer in paper.modules() if hasattr(layer, "out_channels")) - 1
    assert count(paper) + biases + 17 == 9_443_266


def test_the_paper_sized_unetr_has_the_weight_matrices_of_monais():
    with torch.device("meta"):
        ours = Unetr(1, 2, paper_levels([16, 32, 64, 128, 768]), "instance", (96, 48, 48), 12, 12)
        theirs = import_monai().networks.nets.UNETR(1, 2, (96, 48, 48), proj_type="perceptron")

    def matrices(module):
        named = module.named_parameters()
        return sorted(weight.numel() for name, weight in named if weight.ndim > 1 and "cross" not in name)

    assert matrices(ours) == matrices(theirs)


def test_the_hessian_of_a_quadric_is_its_coefficients():
    z, y, x = torch.from_numpy(np.indices((7, 8, 9)).astype(float))
    quadric = z * z + 2 * y * y + 3 * x * x + 7 * z * y + 8 * z * x + 9 * y * x + x
    entries = hessian(quadric[None, None])[0].flatten(1)
    assert entries.amin(1).tolist() == entries.amax(1).tolist() == [2, 4, 6, 7, 8, 9]


@pytest.mark.parametrize(("channels", "classes", "shape"), [(1, 1, (9, 12, 10)), (2, 3, (1, 5, 7))])
def test_folded_hessnet_has_the_values_and_gradients_of_the_plain_one(channels, classes, shape):
    torch.manual_seed(0)
    network = HessNet(channels, classes).double()
    scans = 3 * torch.randn(2, channels, *shape, dtype=torch.double)
    folded, plain = network(scans), network.plain(F.pad(scans, [6] * 6, mode="replicate"))
    torch.testing.assert_close(folded, plain, atol=1e-5, rtol=1e-5)
    gradients = [torch.autograd.grad(output.sin().sum(), network.parameters()) for output in (folded, plain)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_folding_batch_norm_changes_nothing():
    torch.manual_seed(0)
    levels = [{"stride": stride, "kernel": [3, 3, 3], "width": 8} for stride in ([1, 2, 2], [2, 2, 2])]
    network, scans = VNet(2, 3, levels, "batch", [1, 2], [1]), 3 + torch.randn(2, 2, 8, 8, 12)
    network(scans)
    folded = deepcopy(network.eval())
    folded.fold()
    assert count(folded) < count(network)
    torch.testing.assert_close(folded(scans), network(scans), atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("strides", [(2, 2, 2), (1, 1, 2), (1, 2, 1), (2, 1)])
@pytest.mark.parametrize("convolutions", [1, 2])
def test_a_top_level_in_slabs_gives_the_plain_output(monkeypatch, strides, convolutions):
    torch.manual_seed(0)
    levels = [{"stride": [stride, 2, 1], "kernel": [3, 3, 3], "width": 6} for stride in strides]
    counts = [convolutions] * len(levels)
    network, scans = VNet(2, 3, levels, "batch", counts, counts[1:]).eval(), torch.randn(2, 2, 136, 8, 5)
    for weight in network.parameters():
        if weight.ndim == 5:  # or far voxels would be too faint for a short halo to show
            torch.nn.init.kaiming_normal_(weight)
    plain, slabs = network(scans), []
    network.head.register_forward_hook(lambda *_: slabs.append(1))
    monkeypatch.setattr(vnet, "_SLAB_VOXELS", 1)
    with torch.no_grad():
        torch.testing.assert_close(network(scans), plain, atol=1e-4, rtol=1e-4)
    assert len(slabs) >= 4


def test_a_stack_too_thin_for_slabs_makes_its_top_level_once(monkeypatch):
    levels = [{"stride": [2, 2, 2], "kernel": [3, 3, 3], "width": 6}] * 2
    network, passes = VNet(1, 1, levels, "batch", [1, 1], [1]).eval(), []
    network.encoder[0][0].register_forward_hook(lambda *_: passes.append(1))
    monkeypatch.setattr(vnet, "_SLAB_VOXELS", 1)
    with torch.no_grad():
        network(torch.randn(1, 1, 16, 8, 8))
    assert len(passes) == 1


@pytest.mark.parametrize("size", [(1, 3, 5), (2, 3, 5), (5, 2, 2)])
def test_bfloat16_gradients_are_right_on_inputs_smaller_than_the_kernel(size):
    torch.manual_seed(0)
    layer = convolution(64, 64, (3, 3, 3)).to(memory_format=torch.channels_last_3d)
    features = torch.randn(2, 64, *size).contiguous(memory_format=torch.channels_last_3d)
    [expected] = torch.autograd.grad(F.conv3d(features, layer.weight, padding=1).sum(), layer.weight)
    with torch.autocast("cpu", torch.bfloat16):
        [found] = torch.autograd.grad(layer(features).float().sum(), layer.weight)
    assert (found - expected).norm() < 0.02 * expected.norm()


def test_packing_puts_a_block_into_the_channels_and_back():
    volume = torch.arange(2 * 4 * 4 * 6.0).view(1, 2, 4, 4, 6)
    packed = pack(volume, (1, 2, 2))
    assert sorted(packed[0, :, 1, 1, 2].tolist()) == volume[0, :, 1, 2:4, 4:6].flatten().tolist()
    assert unpack(packed, (1, 2, 2)).equal(volume)


def test_views_are_a_trilinear_shrinking_and_quarters_that_fit_together():
    patches = torch.randn(3, 2, 5, 8, 12)
    views = split_views(patches)
    torch.testing.assert_close(views[:3], F.interpolate(patches, (5, 4, 6), mode="trilinear"))
    assert join_views(views)[1].equal(patches)


@pytest.mark.parametrize("classes", [1, 4])
def test_probabilities_are_a_softmax_with_a_background_of_zero(classes):
    logits = 5 * torch.randn(2, classes, 3, 3, 3)
    expected = torch.cat([torch.zeros_like(logits[:, :1]), logits], dim=1).softmax(1)[:, 1:]
    torch.testing.assert_close(class_probabilities(logits), expected)
