"""What a training method is: a small class with a few hooks."""

from collections.abc import Iterator, Mapping
from math import isclose
from typing import Any, ClassVar

import torch
from batchgenerators.transforms.abstract_transforms import AbstractTransform
from torch import Tensor, nn

from vesselseg.inference.model_file import NetworkSpec
from vesselseg.planners.plan import Plan, Size, Window
from vesselseg.postprocessing.pipeline import Postprocessing
from vesselseg.trainers.data.focus import NearLabels
from vesselseg.trainers.data.transforms import Enhancement, Mirror, Saturation, intensity_transforms
from vesselseg.trainers.engine.optimizers import make_optimizers
from vesselseg.trainers.losses import Comparison, cross_entropy, dice_loss, skeleton_recall_loss
from vesselseg.trainers.settings import Settings

_GPU_BATCH_FACTOR = 4
_MOST_CPU_STEPS, _MOST_GPU_STEPS = 8000, 32_000


class Trainer(nn.Module):
    """Holds the networks of a method and gives its loss. The loop does all else.

    `self.network` is what becomes the model. Override `describe_network`, and any of `loss`, `transforms`,
    `forward`, `optimizers` and `after_step`.
    """

    settings_type: ClassVar[type[Settings]] = Settings
    uses_unlabelled: ClassVar[bool] = False
    former_settings: ClassVar[Mapping[str, Any]] = {}  # for runs that began before these settings existed
    least_threshold: float = 0.0  # that calibration may choose; at most a half
    postprocessing = Postprocessing()  # from which calibration starts
    takes_context: bool = False  # whether the plan's coarse network is trained too, and joins the model
    default_steps: ClassVar[int] = 600  # for one labelled case of one class
    spent: float = 0.0  # the share of the budget that was used before this step, for `after_step`

    def __init__(self, plan: Plan, settings: Any) -> None:
        super().__init__()
        self.plan, self.settings = plan, settings
        self.spec = self.describe_network()
        self.network = self.spec.build(plan)

    @classmethod
    def defaults(cls, plan: Plan, device: torch.device, chosen: Mapping[str, Any]) -> dict[str, Any]:
        """Settings that depend on the plan, the device, or on what the user has `chosen`."""
        factor = _GPU_BATCH_FACTOR if device.type == "cuda" else 1
        return {
            "patch_size": plan.patch_size,
            "batch_size": plan.batch_size * factor,
            **dict(plan.augmentation),
        }

    @classmethod
    def budget(cls, plan: Plan, labelled_cases: int, device: torch.device) -> int:
        """A few cases are soon memorised. More cases and classes get more steps, as the device can afford."""
        steps = cls.default_steps * (labelled_cases * len(plan.labels.foreground)) ** 0.75
        return min(round(steps / 100) * 100, _MOST_GPU_STEPS if device.type == "cuda" else _MOST_CPU_STEPS)

    def describe_network(self) -> NetworkSpec:
        """A name in the network registry, and the keywords to build it with."""
        raise NotImplementedError

    def transforms(self) -> list[AbstractTransform]:
        """Applied to each batch after cropping and warping. batchgenerators' own transforms work too."""
        settings, context = self.settings, self.plan.context if self.takes_context else None
        normalization = enumerate(self.plan.preprocessing.normalization)
        windows = {channel: one for channel, one in normalization if isinstance(one, Window)}
        strength = settings.intensity_augmentation
        return [
            *([NearLabels(context.factor, settings.far_background)] if context else []),
            *self.mirroring(),
            *([Enhancement(windows, settings.enhancement_range * strength, 0.85)] if windows else []),
            Saturation(strength, settings.saturated_patches),
            *intensity_transforms(strength, settings.contrast_range, settings.noise_range),
        ]

    def small_copy(self) -> Size | None:
        """If training showed the network vessels at half their size, prediction also tries a halved scan."""
        settings, spacing = self.settings, self.plan.preprocessing.spacing_mm
        if settings.scale_range < 2 or not settings.warped_patches or self.network.reach is None:
            return None
        z, y, x = (2 if step < 2 * min(spacing) else 1 for step in spacing)
        return z, y, x

    def mirroring(self) -> list[AbstractTransform]:
        axes = self.plan.mirror_axes if self.settings.mirror else []
        (_, height, width), (_, y_step, x_step) = self.settings.patch_size, self.plan.preprocessing.spacing_mm
        square = height == width and isclose(y_step, x_step, rel_tol=0.1)
        return [Mirror(axes, swap_in_plane=square and {1, 2} <= set(axes))]

    def loss(self, comparison: Comparison) -> Tensor:
        """The loss of one prediction against labels or pseudo-labels, as a scalar.

        `comparison` holds probabilities and one-hot labels (N, classes, Z, Y, X), without the background.
        """
        settings = self.settings
        return settings.dice_weight * dice_loss(comparison) + settings.cross_entropy_weight * cross_entropy(
            comparison
        )

    def supervised(self, logits: Tensor, codes: Tensor) -> dict[str, Tensor]:
        """`loss` on labels, with the skeleton term where it is on, and the soft Dice for the log."""
        comparison = Comparison.of(logits, codes)
        loss = self.loss(comparison)
        if self.settings.skeleton_weight:
            loss = loss + self.settings.skeleton_weight * skeleton_recall_loss(comparison)
        with torch.no_grad():
            return {"loss": loss, "dice": comparison.over_present_classes(comparison.tversky())}

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """Scalars to log, of which "loss" is minimised.

        `batch` has `data` (N, channels, Z, Y, X), `seg` (N, 1, Z, Y, X), `spent` (the share of the budget)
        and, if the method uses them,
        `unlabelled` patches and `perturbed`: those more strongly augmented, and with `data` where `pasted`.
        They may be fewer than the labelled ones.
        """
        return self.supervised(self.network(batch["data"]), batch["seg"])

    def optimizers(self) -> list[torch.optim.Optimizer]:
        return make_optimizers(self.network, self.settings)

    def prime(self, batches: Iterator[dict[str, Tensor]]) -> None:
        """Set the first weights from some training batches. Not called when fine-tuning."""

    def start_from(self, weights: dict[str, Tensor]) -> None:
        """Take over the weights of a model, for fine-tuning."""
        self.network.load_state_dict(weights, strict=False)

    def after_step(self, step: int) -> None:
        """Called once the weights are updated."""
