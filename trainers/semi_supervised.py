"""What the trainers that learn from unlabelled scans share: a teacher's pseudo-labels, and their loss."""

from collections.abc import Mapping
from copy import deepcopy
from math import log
from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn

from vesselseg.networks.base import log_normalizer
from vesselseg.planners.plan import Plan, Share
from vesselseg.postprocessing.steps import Probability
from vesselseg.preprocessing.targets import IGNORED
from vesselseg.trainers.settings import ForHooks
from vesselseg.trainers.unet import UNetSettings, UNetTrainer

PAPER = {
    "unlabelled_ratio": 1.0,
    "warm_up": 0.0,
    "confidence": 0.0,
    "student_augmentation": 0.0,
    "pasted": 0.0,
    "pseudo_threshold": 0.5,
    "seed_threshold": 0.0,
    "draft_weight": 0.0,
}
_SEED_REACH = 8  # voxels


class SemiSupervisedSettings(UNetSettings):
    """The defaults were chosen on seeds 0 to 13 of benchmarks/semi_supervised.py."""

    unlabelled_ratio: Annotated[float, Field(gt=0, le=1)] = 0.6  # unlabelled patches per labelled one
    unsupervised_weight: ForHooks[NonNegativeFloat] = 1.0
    # The share of the budget for labels alone. A teacher then stays fixed, or it would amplify its errors.
    warm_up: ForHooks[Share] = 0.35
    ramp_up: ForHooks[Share] = 0.0  # the share after that over which unlabelled patches come to count
    teacher_decay: Share = 0.99  # a teacher is this moving average of its network
    student_augmentation: NonNegativeFloat = 1.0  # the strength of what only the student's view suffers
    pasted: Share = 0.3  # of the student's view, the share that is cut from a labelled patch
    pseudo_threshold: ForHooks[Probability] = 0.1  # low, as a teacher misses vessels in unfamiliar scans
    seed_threshold: ForHooks[Share] = 0.9  # a pseudo-labelled vessel must lead to a voxel of this probability
    draft_weight: NonNegativeFloat = 3.0  # by which the built-in model's draft moves a teacher's logits
    confidence: ForHooks[Share] = 0.0  # voxels of which the teacher is less sure are ignored


def _logit(probability: float) -> float:
    return log(probability / (1 - probability))


def connected_to(seeds: Tensor, mask: Tensor, reach: int) -> Tensor:
    """The voxels of `mask` (N, 1, Z, Y, X) from which a path within it reaches a seed in `reach` steps."""
    reached = seeds & mask
    for _ in range(reach):
        for axis in (2, 3, 4):
            before, length = reached.clone(), mask.shape[axis] - 1
            reached.narrow(axis, 1, length).logical_or_(before.narrow(axis, 0, length))
            reached.narrow(axis, 0, length).logical_or_(before.narrow(axis, 1, length))
        reached &= mask
    return reached


def pseudo_labels(
    logits: Tensor, threshold: float = 0.5, seed_threshold: float = 0.0, confidence: float = 0.0
) -> Tensor:
    """A teacher's labels.

    Parameters
    ----------
    logits : (N, classes, Z, Y, X) tensor
    threshold : float
        The probability, against the background, from which the likeliest class is a vessel.
    seed_threshold : float
        A vessel's voxel counts only if a short path within the vessel leads to one of this probability.
    confidence : float
        Voxels whose likeliest class, or background, has a lower probability are ignored.

    Returns
    -------
    (N, 1, Z, Y, X) tensor of uint8
        Codes, as `preprocessing.targets` defines them.
    """
    logits = logits.detach().float()
    best, index = logits.max(1, keepdim=True) if logits.shape[1] > 1 else (logits, 0)
    vessels = best > _logit(threshold)
    if seed_threshold > threshold:
        vessels = connected_to(best.sigmoid() >= seed_threshold, vessels, _SEED_REACH)
    codes = (vessels * (index + 1)).to(torch.uint8)
    if confidence:
        codes.masked_fill_((best.clamp(min=0) - log_normalizer(logits)).exp() < confidence, IGNORED)
    return codes


def teacher_of(network: nn.Module) -> nn.Module:
    return deepcopy(network).requires_grad_(False)


class SemiSupervisedTrainer(UNetTrainer):
    settings_type = SemiSupervisedSettings
    uses_unlabelled = True
    former_settings: ClassVar = {
        "unlabelled_ratio": 1.0,
        "warm_up": 0.0,
        "seed_threshold": 0.0,
        "draft_weight": 0.0,
    }

    @classmethod
    def defaults(cls, plan: Plan, device: torch.device, chosen: Mapping[str, Any]) -> dict[str, Any]:
        return super().defaults(plan, device, chosen) | (PAPER if chosen.get("preset") == "paper" else {})

    @property
    def least_threshold(self) -> float:  # type: ignore[override]
        """A low threshold on top of generous pseudo-labels would thicken the vessels of unfamiliar scans."""
        return 0.5 if self.settings.pseudo_threshold < 0.5 else 0.0

    def ramp(self, spent: Tensor) -> Tensor:
        """The weight of unlabelled patches: 0 during `warm_up`, and then up to 1 over `ramp_up`."""
        since, ramp_up = spent - self.settings.warm_up, self.settings.ramp_up
        return (since / ramp_up).clamp(0, 1) ** 2 if ramp_up else (since >= 0).float()

    def taught(self, teacher: Tensor, batch: dict[str, Tensor]) -> Tensor:
        """The codes for `perturbed`, from a teacher's logits for `unlabelled`."""
        settings = self.settings
        if (drafts := batch.get("drafts")) is not None:
            # A draft takes the place of the low threshold. Both together would thicken the vessels.
            shift = settings.draft_weight * (2.0 * drafts - 1) + _logit(settings.pseudo_threshold)
            teacher = teacher + shift * (drafts != IGNORED)
        codes = pseudo_labels(
            teacher, settings.pseudo_threshold, settings.seed_threshold, settings.confidence
        )
        return torch.where(batch["pasted"], batch["seg"][: len(codes)], codes)

    @torch.no_grad()
    def follow(self, teacher: nn.Module, network: nn.Module, step: int) -> None:
        """Move a teacher's weights towards its network's. The first weights are soon forgotten."""
        if 0 < self.settings.warm_up <= self.spent:
            return
        decay = min(self.settings.teacher_decay, (step + 1) / (step + 10))
        for average, current in zip(
            teacher.state_dict().values(), network.state_dict().values(), strict=True
        ):
            if average.is_floating_point():
                average.lerp_(current, 1 - decay)
