"""DiCo: two networks, of which the better on each step's labelled patches teaches the other."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor, nn

from vesselseg.inference.model_file import NetworkSpec
from vesselseg.inference.tiling import round_up
from vesselseg.networks.base import class_probabilities
from vesselseg.networks.discriminator import Discriminator
from vesselseg.networks.layers import total_stride
from vesselseg.networks.multi_view import MultiView, view_size
from vesselseg.planners.plan import Plan
from vesselseg.planners.topology import plan_transformer_levels
from vesselseg.preprocessing.targets import CLASS_BITS, IGNORED
from vesselseg.trainers.engine.optimizers import make_optimizers
from vesselseg.trainers.losses import one_hot
from vesselseg.trainers.semi_supervised import SemiSupervisedSettings, SemiSupervisedTrainer
from vesselseg.trainers.unet import paper_levels, vnet_spec


class DiCoSettings(SemiSupervisedSettings):
    networks: Literal["C+T", "C+C", "T+T"] = "C+T"  # C: V-Net, T: UNETR. The first becomes the model.
    multi_view: bool = True
    adversarial: Literal["off", "2d", "3d"] = "2d"
    adversarial_weight: NonNegativeFloat = 0.02
    discriminator_rate: PositiveFloat = 5e-4


class _AnySize(nn.Module):
    """Pads inputs to the `size` that a network needs, and cuts its output back."""

    def __init__(self, network: nn.Module, size: Sequence[int]) -> None:
        super().__init__()
        self.network, self.size = network, size

    def forward(self, scans: Tensor) -> Tensor:
        depth, height, width = scans.shape[2:]
        margins = [0, self.size[2] - width, 0, self.size[1] - height, 0, self.size[0] - depth]
        return self.network(F.pad(scans, margins, "replicate") if any(margins) else scans)[
            ..., :depth, :height, :width
        ]


class DiCoTrainer(SemiSupervisedTrainer):
    """A V-Net and a UNETR that teach each other on unlabelled scans, with multi-view and MIP supervision."""

    settings_type = DiCoSettings

    def __init__(self, plan: Plan, settings: Any) -> None:
        super().__init__(plan, settings)
        self.partner = self._build_partner()
        self.discriminator = None
        if settings.adversarial != "off":
            width = 64 if settings.preset == "paper" else 16
            classes, dimensions = len(plan.labels.foreground), int(settings.adversarial[0])
            self.discriminator = Discriminator(len(plan.channels), classes, width, dimensions)

    @classmethod
    def defaults(cls, plan: Plan, device: torch.device, chosen: Mapping[str, Any]) -> dict[str, Any]:
        paper = (
            {"adversarial_weight": 1.0, "discriminator_rate": 1e-4} if chosen.get("preset") == "paper" else {}
        )
        return super().defaults(plan, device, chosen) | paper

    def describe_network(self) -> NetworkSpec:
        return self._describe(self.settings.networks[0], self.settings.patch_size)[0]

    def _describe(self, kind: str, size: Sequence[int]) -> tuple[NetworkSpec, list[int]]:
        """A network for inputs of `size`, and the size that they must be padded to."""
        if kind == "C":
            spec = vnet_spec(self.plan, self.settings.preset)
        elif self.settings.preset == "paper":
            sizes = {"levels": paper_levels([16, 32, 64, 128, 768]), "layers": 12, "heads": 12}
            spec = NetworkSpec(name="unetr", settings=sizes | {"norm": "instance"})
        else:
            levels = [
                level.model_dump(mode="json") for level in plan_transformer_levels(self.plan.network.levels)
            ]
            sizes = {"levels": levels, "layers": 2, "heads": 3}
            spec = NetworkSpec(name="unetr", settings=sizes | {"norm": self.plan.network.norm})
        padded = list(map(round_up, size, total_stride(spec.settings["levels"])))
        if kind == "T":
            spec = NetworkSpec(name=spec.name, settings=spec.settings | {"size": padded})
        return spec, padded

    def _build_partner(self) -> nn.Module:
        settings = self.settings
        if not settings.multi_view:
            spec, padded = self._describe(settings.networks[-1], settings.patch_size)
            return _AnySize(spec.build(self.plan), padded)
        block = self.spec.settings["levels"][0]["stride"]
        whole = list(map(round_up, settings.patch_size, (block[0], 2, 2)))
        spec, padded = self._describe(settings.networks[-1], view_size(whole))
        on_views = _AnySize(spec.build(self.plan), padded)
        return _AnySize(MultiView(on_views, len(self.plan.labels.foreground), whole, block), whole)

    def optimizers(self) -> list[torch.optim.Optimizer]:
        optimizers = super().optimizers() + make_optimizers(self.partner, self.settings)
        if self.discriminator is not None:
            optimizers.append(
                torch.optim.Adam(
                    self.discriminator.parameters(), self.settings.discriminator_rate, (0.9, 0.99), fused=True
                )
            )
        return optimizers

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        settings, networks = self.settings, (self.network, self.partner)
        patches = torch.cat([batch["data"], batch["perturbed"]])
        labelled, learning = zip(*(network(patches).chunk(2) for network in networks), strict=True)
        first, second = (self.supervised(logits, batch["seg"]) for logits in labelled)
        teaching = learning
        if settings.student_augmentation or settings.pasted:
            with torch.no_grad():
                teaching = tuple(network(batch["unlabelled"]) for network in networks)

        # Chosen by `where`, on the device: an `if` would make every step wait for its losses.
        first_teaches = first["loss"] <= second["loss"]
        student = torch.where(first_teaches, learning[1], learning[0])
        teacher = torch.where(first_teaches, teaching[0], teaching[1])
        unsupervised = self.unsupervised(student, teacher, batch)
        ramp = self.ramp(batch["spent"])
        terms = {
            "loss": first["loss"] + second["loss"] + settings.unsupervised_weight * ramp * unsupervised,
            "dice": first["dice"],
            "supervised_first": first["loss"],
            "supervised_second": second["loss"],
            "unsupervised": unsupervised,
            "first_teaches": first_teaches.float(),
        }
        if self.discriminator is not None:
            terms |= self.adversarial(self.discriminator, batch, learning)
            weighted = settings.adversarial_weight * ramp * terms["adversarial"]
            terms["loss"] = terms["loss"] + weighted + terms["discriminator"]
        return terms

    def adversarial(
        self, discriminator: Discriminator, batch: dict[str, Tensor], logits: Sequence[Tensor]
    ) -> dict[str, Tensor]:
        """The paper's equations 13 and 14. Each reaches only its own side: one backward pass serves both."""
        classes = batch["seg"] & CLASS_BITS
        predicted = torch.cat([class_probabilities(one.float()) for one in logits])
        scans = torch.cat([torch.where(batch["pasted"], batch["data"], batch["unlabelled"])] * len(logits))
        # An ignored region has no vessels in its label, so it is blanked in its scan too.
        real_scans = torch.where(classes == IGNORED, batch["data"].amin(), batch["data"])
        on_real = discriminator(real_scans, one_hot(classes, predicted.shape[1])).float()
        on_predicted = discriminator(scans, predicted.detach()).float()
        frozen = {name: weight.detach() for name, weight in discriminator.named_parameters()}
        fooling = torch.func.functional_call(discriminator, frozen, (scans, predicted)).float()
        return {
            "discriminator": F.softplus(-on_real).mean() + len(logits) * F.softplus(on_predicted).mean(),
            "adversarial": len(logits) * F.softplus(-fooling).mean(),
        }
