import pytest
import torch
import torch.nn.functional as F
from references import import_monai

from vesselseg.preprocessing.targets import CORE_BIT, IGNORED
from vesselseg.trainers import losses
from vesselseg.trainers.engine.optimizers import SCHEDULES, orthogonalized
from vesselseg.trainers.losses import Comparison
from vesselseg.trainers.semi_supervised import pseudo_labels


def example(classes):
    torch.manual_seed(0)
    logits = 3 * torch.randn(2, classes, 5, 6, 7)
    codes = torch.randint(classes + 1, (2, 1, 5, 6, 7), dtype=torch.uint8)
    return logits.requires_grad_(), codes, F.pad(logits, [0, 0, 0, 0, 0, 0, 1, 0])


@pytest.mark.parametrize("classes", [1, 3])
def test_dice_and_cross_entropy_agree_with_monai_and_torch(classes):
    logits, codes, with_background = example(classes)
    comparison = Comparison.of(logits, codes)
    dice = import_monai().losses.DiceLoss(
        include_background=False, to_onehot_y=True, softmax=True, batch=True, smooth_nr=1, smooth_dr=1
    )
    torch.testing.assert_close(losses.dice_loss(comparison), dice(with_background, codes))
    torch.testing.assert_close(
        losses.cross_entropy(comparison), F.cross_entropy(with_background, codes[:, 0].long())
    )


def test_hessnets_loss_is_the_published_formula():
    logits, codes, _ = example(1)
    p, y = logits.sigmoid(), codes.float()
    hits, false, missed = (p * y).sum(), (p * (1 - y)).sum(), ((1 - p) * y).sum()
    tversky = (hits + 0.5) / (hits + 0.5 + 0.25 * false + 0.75 * missed)
    per_voxel = (3 * (-y * p.log()).sqrt() + (-(1 - y) * (1 - p).log()).sqrt()).mean()
    found = losses.exponential_logarithmic_loss(
        Comparison.of(logits, codes), voxel_weight=0.25, vessel_weight=3, false_positive_weight=0.25
    )
    assert found.item() == pytest.approx((0.25 * per_voxel + 0.75 * (-tversky.log()).sqrt()).item(), rel=1e-4)


@pytest.mark.parametrize("scale", [1, 1000])
def test_ignored_voxels_get_no_gradient_and_certainty_gives_no_nan(scale):
    logits, codes, _ = example(2)
    codes[:, :, 0] = IGNORED
    comparison = Comparison.of(scale * logits, codes)
    total = (
        losses.dice_loss(comparison)
        + losses.cross_entropy(comparison)
        + losses.skeleton_recall_loss(comparison)
    )
    total += losses.exponential_logarithmic_loss(
        comparison, voxel_weight=0.5, vessel_weight=3, false_positive_weight=0.3
    )
    total.backward()
    assert logits.grad.isfinite().all()
    assert not logits.grad[:, :, 0].any()
    assert logits.grad[:, :, 1:].any()


def test_skeleton_recall_counts_only_the_core():
    codes = torch.ones(1, 1, 3, 3, 99, dtype=torch.uint8)
    codes[0, 0, 1, 1] |= CORE_BIT
    logits = torch.full(codes.shape, -50.0)
    logits[0, 0, 1, 1, :74] = 50
    assert losses.skeleton_recall_loss(Comparison.of(logits, codes)).item() == pytest.approx(0.25)


@pytest.mark.parametrize("classes", [1, 3])
def test_pseudo_labels_are_the_argmax_where_it_is_sure_enough(classes):
    logits, _, with_background = example(classes)
    sureness, expected = with_background.softmax(1).max(1, keepdim=True)
    assert pseudo_labels(logits, confidence=0.9).equal(
        expected.masked_fill(sureness < 0.9, IGNORED).to(torch.uint8)
    )


def test_muons_update_has_singular_values_near_one():
    torch.manual_seed(0)
    matrix = torch.randn(200, 20) * torch.linspace(0.1, 1, 20)
    values = torch.linalg.svdvals(orthogonalized(matrix).float())
    assert 0.6 < values.min() <= values.max() < 1.25


def test_warm_restarts_follow_torchs_schedule():
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    schedule = torch.optim.lr_scheduler.CosineAnnealingWarmRestarts(optimizer, 8)
    for step in range(16):
        assert SCHEDULES["restarts"](step / 16) == pytest.approx(schedule.get_last_lr()[0])
        optimizer.step()
        schedule.step()
