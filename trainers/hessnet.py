"""HessNet's recipe."""

from collections.abc import Mapping
from typing import Any

import torch
from batchgenerators.transforms.abstract_transforms import AbstractTransform
from pydantic import PositiveFloat
from torch import Tensor

from vesselseg.inference.model_file import NetworkSpec
from vesselseg.planners.plan import Plan
from vesselseg.trainers.base import Trainer
from vesselseg.trainers.losses import Comparison, exponential_logarithmic_loss
from vesselseg.trainers.settings import Settings, Share
from vesselseg.trainers.transforms import Gamma

_PATCH_EDGE = 32  # the network sees 13 voxels across, so more and smaller patches teach it more


class HessNetSettings(Settings):
    voxel_weight: Share = 0.25
    vessel_weight: PositiveFloat = 3.0
    false_positive_weight: Share = 0.25


class HessNetTrainer(Trainer):
    """6,630 parameters: for one class of vessels that can be told by their look alone."""

    settings_type = HessNetSettings
    default_steps = 1500

    @classmethod
    def defaults(cls, plan: Plan, device: torch.device, chosen: Mapping[str, Any]) -> dict[str, Any]:
        return {
            "patch_size": [min(edge, _PATCH_EDGE) for edge in plan.patch_size],
            "batch_size": 16 if device.type == "cuda" else 4,
            "optimizer": "adamw",
            "learning_rate": 0.02,
            "schedule": "restarts",
            "elastic_mm": 7.5,
        }

    def describe_network(self) -> NetworkSpec:
        return NetworkSpec(name="hessnet")

    def transforms(self) -> list[AbstractTransform]:
        return [*self.mirroring(), Gamma(0.07 * self.settings.intensity_augmentation, 0.5)]

    def loss(self, comparison: Comparison) -> Tensor:
        return exponential_logarithmic_loss(
            comparison,
            voxel_weight=self.settings.voxel_weight,
            vessel_weight=self.settings.vessel_weight,
            false_positive_weight=self.settings.false_positive_weight,
        )
