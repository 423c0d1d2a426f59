"""HessNet's recipe."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, Literal

import torch
from batchgenerators.transforms.abstract_transforms import AbstractTransform
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from vesselseg.inference.model_file import NetworkSpec
from vesselseg.networks.hessnet import BLOCKS
from vesselseg.planners.plan import Plan, Share
from vesselseg.postprocessing.pipeline import Postprocessing
from vesselseg.postprocessing.steps import DoubtfulPieces
from vesselseg.preprocessing.targets import IGNORED
from vesselseg.trainers.base import Trainer
from vesselseg.trainers.data.transforms import Gamma, LowResolution, Shading
from vesselseg.trainers.engine.optimizers import Muon
from vesselseg.trainers.losses import Comparison, exponential_logarithmic_loss
from vesselseg.trainers.settings import ForHooks, Settings

_PATCH_EDGE = 32  # the network sees 13 voxels across, so more and smaller patches teach it more
_PRIMING_BATCHES = 8
_MAP_WEIGHT = 2.0
# These were chosen on the shifted heads of benchmarks/robustness.py.
_HEAD_RATE, _MUON_RATE = 0.25, 2.0  # times the learning rate
# Unlike the V-Net, it is shown no local contrast. So it needs more patches of other gain and sharpness.
_LEAST_CONTRAST_RANGE, _MORE_OFTEN = 0.15, 1.5

# The paper's recipe: 50 epochs of 32 patches per scan, taken anywhere, with gamma and elastic augmentation.
_PAPER = {
    "steps_per_case": 100,
    "forget_after": 10**9,
    "patch_size": (64, 64, 64),
    "batch_size": 16,
    "optimizer": "adamw",
    "schedule": "restarts",
    "vessel_patches": 0.0,
    "edge_patches": 0.0,
    "warped_patches": 1.0,
    "rotation": 0.0,
    "scale_range": 1.0,
    "elastic_mm": 7.5,
    "mirror": False,
    "vessel_weight": 3.0,
    "false_positive_weight": 0.25,
}
_PAPER_LOG_GAMMA = 0.07


def logistic_fit(values: Tensor, truth: Tensor) -> tuple[Tensor, float]:
    """Slopes and offset of the logistic regression of `truth` (N,) on `values` (N, channels)."""
    features = torch.nn.functional.pad(values.double(), [0, 1], value=1)
    weights = features.new_zeros(features.shape[1])
    ridge = (1e-6 * len(features) + 1e-3) * torch.eye(len(weights))  # keeps a perfect split finite
    for _ in range(20):
        chances = (features @ weights).sigmoid()
        curvature = (features.T * (chances * (1 - chances))) @ features + ridge
        step = torch.linalg.solve(
            curvature, features.T @ (chances - truth.double()) + ridge.double() @ weights
        )
        weights -= step / max(step.norm() / 3, 1)
    return weights[:-1].float(), float(weights[-1])


class HessNetSettings(Settings):
    preset: Literal["planned", "paper"] = "planned"
    learning_rate: ForHooks[PositiveFloat] = 0.02
    vessel_patches: Share = 0.55
    edge_patches: Share = 0.4  # it is slow to learn that bright fat is no vessel
    elastic_mm: NonNegativeFloat = 7.5
    voxel_weight: ForHooks[Share] = 0.25
    vessel_weight: ForHooks[PositiveFloat] = 2.0
    false_positive_weight: ForHooks[Share] = 0.5


class HessNetTrainer(Trainer):
    """6,630 parameters: for one class of vessels that can be told by their look alone."""

    settings_type = HessNetSettings
    default_steps = 800
    # It marks fat on other scanners, which calibration on the training scans cannot show.
    postprocessing = Postprocessing(max_confidence_drop=DoubtfulPieces.usual)

    @classmethod
    def defaults(cls, plan: Plan, device: torch.device, chosen: Mapping[str, Any]) -> dict[str, Any]:
        if chosen.get("preset") == "paper":
            return dict(_PAPER)
        return super().defaults(plan, device, chosen) | {
            "patch_size": [min(edge, _PATCH_EDGE) for edge in plan.patch_size],
            "contrast_range": max(plan.augmentation.contrast_range, _LEAST_CONTRAST_RANGE),
            "batch_size": 16 if device.type == "cuda" else 4,
        }

    def describe_network(self) -> NetworkSpec:
        return NetworkSpec(name="hessnet")

    @torch.no_grad()
    def prime(self, batches: Iterator[dict[str, Tensor]]) -> None:
        """Start as the best soft threshold. The head would need thousands of steps to grow that steep."""
        if self.settings.preset == "paper":
            return
        drawn = list(islice(batches, _PRIMING_BATCHES))
        data, codes = (torch.cat([batch[key] for batch in drawn]) for key in ("data", "seg"))
        counted = codes[:, 0] != IGNORED
        slopes, offset = logistic_fit(data.movedim(1, -1)[counted], (codes[:, 0] > 0)[counted])
        head, channels = self.network.get_submodule("head"), len(slopes)
        weight, bias = head.get_parameter("weight"), head.get_parameter("bias")
        weight.mul_(0.1)
        weight[:, :channels, 2, 2, 2], weight[:, channels:, 2, 2, 2] = slopes, _MAP_WEIGHT
        bias.fill_(offset - _MAP_WEIGHT * BLOCKS / 2)  # the blocks' maps start near a half

    def optimizers(self) -> list[torch.optim.Optimizer]:
        """The head's many weights on raw intensities move together, so they take smaller steps."""
        if self.settings.preset == "paper":
            return super().optimizers()
        settings, weights = self.settings, dict(self.network.named_parameters())
        rate, decay = settings.learning_rate, settings.weight_decay
        head = {"params": [weights.pop("head.weight")], "lr": rate * _HEAD_RATE}
        muon = []
        if settings.optimizer == "muon":
            matrices = [weights.pop("filters.weight"), weights.pop("hidden.weight")]
            muon = [Muon(matrices, rate * _MUON_RATE, decay, settings.precision)]
        groups: list[dict[str, Any]] = [{"params": list(weights.values())}, head]
        return [torch.optim.AdamW(groups, rate, weight_decay=decay, fused=True), *muon]

    def transforms(self) -> list[AbstractTransform]:
        if self.settings.preset == "paper":
            return [*self.mirroring(), Gamma(_PAPER_LOG_GAMMA * self.settings.intensity_augmentation, 1)]
        transforms = super().transforms()
        for transform in transforms:
            if isinstance(transform, LowResolution | Shading):
                transform.probability *= _MORE_OFTEN
        return transforms

    def loss(self, comparison: Comparison) -> Tensor:
        return exponential_logarithmic_loss(
            comparison,
            voxel_weight=self.settings.voxel_weight,
            vessel_weight=self.settings.vessel_weight,
            false_positive_weight=self.settings.false_positive_weight,
        )
