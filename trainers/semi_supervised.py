"""What the trainers that learn from unlabelled scans share: a teacher's pseudo-labels, and their loss."""

from collections.abc import Mapping
from math import log
from typing import Any

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from vesselseg.networks.base import log_normalizer
from vesselseg.planners.plan import Plan, Share
from vesselseg.postprocessing.steps import Probability
from vesselseg.preprocessing.targets import IGNORED
from vesselseg.trainers.losses import Comparison
from vesselseg.trainers.unet import UNetSettings, UNetTrainer

_PAPER = {
    "ramp_up": 0.0,
    "confidence": 0.0,
    "student_augmentation": 0.0,
    "pasted": 0.0,
    "pseudo_threshold": 0.5,
}


class SemiSupervisedSettings(UNetSettings):
    unsupervised_weight: NonNegativeFloat = 1.0
    ramp_up: Share = 0.3  # the share of the budget over which unlabelled patches come to count in full
    confidence: Share = 0.0  # voxels of which the teacher is less sure are ignored
    student_augmentation: NonNegativeFloat = 1.0  # the strength of what only the student's view suffers
    pasted: Share = 0.4  # of the student's view, the share that is cut from a labelled patch
    pseudo_threshold: Probability = 0.3  # under a half, or faint vessels fade as training goes on


def pseudo_labels(logits: Tensor, confidence: float) -> Tensor:
    """The likeliest class of each voxel, as codes."""
    logits = logits.detach().float()
    best, index = logits.max(1, keepdim=True) if logits.shape[1] > 1 else (logits, 0)
    codes = ((best > 0) * (index + 1)).to(torch.uint8)
    if confidence:
        codes.masked_fill_((best.clamp(min=0) - log_normalizer(logits)).exp() < confidence, IGNORED)
    return codes


class SemiSupervisedTrainer(UNetTrainer):
    settings_type = SemiSupervisedSettings
    uses_unlabelled = True

    @classmethod
    def defaults(cls, plan: Plan, device: torch.device, chosen: Mapping[str, Any]) -> dict[str, Any]:
        return super().defaults(plan, device, chosen) | (_PAPER if chosen.get("preset") == "paper" else {})

    def ramp(self, spent: Tensor) -> Tensor:
        """From 0 to 1 over `ramp_up`, slowly at first, while the teacher still knows little."""
        ramp_up = self.settings.ramp_up
        return (spent / ramp_up).clamp(max=1) ** 2 if ramp_up else torch.ones_like(spent)

    def unsupervised(self, student: Tensor, teacher: Tensor, batch: dict[str, Tensor]) -> Tensor:
        """The loss of the logits for `perturbed` against those for `unlabelled`, which get no gradient."""
        threshold = self.settings.pseudo_threshold
        taught = pseudo_labels(teacher - log(threshold / (1 - threshold)), self.settings.confidence)
        return self.loss(Comparison.of(student, torch.where(batch["pasted"], batch["seg"], taught)))
