"""Losses on a `Network`'s logits. All are sums and products, so none waits for the device."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from vesselseg.networks.base import log_normalizer
from vesselseg.preprocessing.targets import CLASS_BITS, CORE_BIT, IGNORED

_OVER_BATCH = (0, 2, 3, 4)
_TINY = 1e-6


@dataclass(frozen=True)
class Comparison:
    """Logits beside their target, in float32. Ignored voxels are 0 in every field."""

    predicted: Tensor  # (N, classes, ...): probabilities
    true: Tensor  # (N, classes, ...): one-hot
    negative_log_likelihood: Tensor  # (N, 1, ...): minus the log-probability of the true class
    counted: Tensor  # (N, 1, ...): 1 where not ignored
    codes: Tensor

    @classmethod
    def of(cls, logits: Tensor, codes: Tensor) -> Self:
        """`codes` (N, 1, ...) are bytes as `preprocessing.targets` defines them."""
        logits, classes = logits.float(), codes & CLASS_BITS
        counted = (classes != IGNORED).float()
        true = one_hot(classes, logits.shape[1])
        normalizer = log_normalizer(logits)
        negative_log_likelihood = normalizer - (logits * true).sum(1, keepdim=True)
        return cls(
            (logits - normalizer).exp() * counted, true, negative_log_likelihood * counted, counted, codes
        )

    def mean(self, per_voxel: Tensor) -> Tensor:
        return per_voxel.sum() / self.counted.sum().clamp(min=1)

    def tversky(self, false_positive_weight: float = 0.5, smooth: float = 0.5) -> Tensor:
        """The soft Tversky index per class, over the whole batch. At the default weight it is Dice."""
        hits = (self.predicted * self.true).sum(_OVER_BATCH)
        predicted, true = self.predicted.sum(_OVER_BATCH), self.true.sum(_OVER_BATCH)
        return (hits + smooth) / (
            false_positive_weight * predicted + (1 - false_positive_weight) * true + smooth
        )

    def over_present_classes(self, per_class: Tensor) -> Tensor:
        """The mean over the classes in this batch. A class that is absent would only be taught to vanish."""
        present = self.true.amax(_OVER_BATCH)
        return (per_class * present).sum() / present.sum().clamp(min=1)


def one_hot(classes: Tensor, count: int) -> Tensor:
    """(N, 1, ...) class indices -> (N, count, ...), without the background."""
    indices = torch.arange(1, count + 1, dtype=classes.dtype, device=classes.device)
    return (classes == indices.view(1, -1, 1, 1, 1)).float()


def cross_entropy(comparison: Comparison) -> Tensor:
    return comparison.mean(comparison.negative_log_likelihood)


def dice_loss(comparison: Comparison) -> Tensor:
    return comparison.over_present_classes(1 - comparison.tversky())


def skeleton_recall_loss(comparison: Comparison) -> Tensor:
    """How much of the label's thickened centreline is missed (Skeleton Recall, Kirchhoff et al. 2024)."""
    core = comparison.true * (comparison.codes >= CORE_BIT)
    recall = ((comparison.predicted * core).sum(_OVER_BATCH) + 1) / (core.sum(_OVER_BATCH) + 1)
    return comparison.over_present_classes(1 - recall)


def exponential_logarithmic_loss(
    comparison: Comparison, *, voxel_weight: float, vessel_weight: float, false_positive_weight: float
) -> Tensor:
    """HessNet's loss: the square roots of the cross-entropy and of minus the log Tversky index."""
    weights = comparison.counted + (vessel_weight - 1) * comparison.true.sum(1, keepdim=True)
    per_voxel = comparison.mean(weights * (comparison.negative_log_likelihood.clamp(min=0) + _TINY).sqrt())
    overlap = (_TINY - comparison.tversky(false_positive_weight).clamp(max=1).log()).sqrt()
    return voxel_weight * per_voxel + (1 - voxel_weight) * comparison.over_present_classes(overlap)
