"""DiCo: two networks, of which the better on each step's labelled patches is the teacher."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor, nn

from vesselseg.geometry.grid import round_up
from vesselseg.inference.model_file import NetworkSpec
from vesselseg.networks.base import class_probabilities
from vesselseg.networks.discriminator import Discriminator
from vesselseg.networks.layers import total_stride
from vesselseg.networks.multi_view import MultiView, view_size
from vesselseg.networks.vnet import VNet
from vesselseg.planners.plan import Plan
from vesselseg.planners.topology import plan_transformer_levels
from vesselseg.preprocessing.targets import CLASS_BITS, IGNORED
from vesselseg.trainers.engine.optimizers import make_optimizers
from vesselseg.trainers.losses import Comparison, one_hot
from vesselseg.trainers.semi_supervised import SemiSupervisedSettings, SemiSupervisedTrainer, teacher_of
from vesselseg.trainers.settings import ForHooks
from vesselseg.trainers.unet import paper_levels, vnet_spec

PAPER = {
    "networks": "C+T",
    "students": "worse",
    "teacher_decay": 0.0,
    "mirrored_partner": False,
    "multi_view": True,
    "residual_views": False,
    "adversarial": "2d",
    "adversarial_weight": 1.0,
    "discriminator_rate": 1e-4,
}


class DiCoSettings(SemiSupervisedSettings):
    networks: Literal["C+T", "C+C", "T+T"] = "C+C"  # C: V-Net, T: UNETR. The first becomes the model.
    students: Literal["worse", "both"] = "both"  # which networks learn from the better one's pseudo-labels
    mirrored_partner: bool = True  # two networks with one start and one view would stay the same
    multi_view: bool = False
    residual_views: ForHooks[bool] = True
    adversarial: Literal["off", "2d", "3d"] = "off"
    adversarial_weight: ForHooks[NonNegativeFloat] = 0.02
    discriminator_rate: ForHooks[PositiveFloat] = 5e-4


class _AnySize(nn.Module):
    """Pads inputs to the `size` that a network needs, and cuts its output back. It may also mirror both."""

    def __init__(self, network: nn.Module, size: Sequence[int], *, mirrored: bool = False) -> None:
        super().__init__()
        self.network, self.size, self.mirrored = network, size, mirrored

    def forward(self, scans: Tensor) -> Tensor:
        return self._padded(scans.flip(2, 3, 4)).flip(2, 3, 4) if self.mirrored else self._padded(scans)

    def _padded(self, scans: Tensor) -> Tensor:
        depth, height, width = scans.shape[2:]
        margins = [0, self.size[2] - width, 0, self.size[1] - height, 0, self.size[0] - depth]
        return self.network(F.pad(scans, margins, "replicate") if any(margins) else scans)[
            ..., :depth, :height, :width
        ]


def _add_missing_teachers(trainer: DiCoTrainer, state: dict[str, Tensor], *_: Any) -> None:
    """A checkpoint of release 0.2.0 holds no teachers. They start as copies of its networks."""
    for index, (teacher, source) in enumerate(zip(trainer.teachers, ("network", "partner"), strict=False)):
        for name in teacher.state_dict():
            state.setdefault(f"teachers.{index}.{name}", state[f"{source}.{name}"])


class DiCoTrainer(SemiSupervisedTrainer):
    """Two networks, of which the better on the labels teaches on unlabelled scans."""

    settings_type = DiCoSettings
    former_settings: ClassVar = SemiSupervisedTrainer.former_settings | {
        name: PAPER[name] for name in ("students", "teacher_decay", "mirrored_partner", "residual_views")
    }

    def __init__(self, plan: Plan, settings: Any) -> None:
        super().__init__(plan, settings)
        self.partner = self._build_partner()
        # Where the student's view is the teacher's and nothing is averaged, one pass serves both.
        apart = settings.teacher_decay or settings.student_augmentation or settings.pasted
        self.teachers = nn.ModuleList(map(teacher_of, (self.network, self.partner) if apart else ()))
        self.register_load_state_dict_pre_hook(_add_missing_teachers)
        self.discriminator = None
        if settings.adversarial != "off":
            width = 64 if settings.preset == "paper" else 16
            classes, dimensions = len(plan.labels.foreground), int(settings.adversarial[0])
            self.discriminator = Discriminator(len(plan.channels), classes, width, dimensions)

    @classmethod
    def defaults(cls, plan: Plan, device: torch.device, chosen: Mapping[str, Any]) -> dict[str, Any]:
        return super().defaults(plan, device, chosen) | (PAPER if chosen.get("preset") == "paper" else {})

    def start_from(self, weights: dict[str, Tensor]) -> None:
        """A partner of the same kind starts from the same weights."""
        super().start_from(weights)
        for module in self.partner.modules():
            if isinstance(module, VNet) and isinstance(self.network, VNet):
                module.load_state_dict(weights, strict=False)
        for teacher, network in zip(self.teachers, (self.network, self.partner), strict=False):
            teacher.load_state_dict(network.state_dict())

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
        padded = list(map(round_up, size, total_stride(spec.settings["levels"]), strict=True))
        if kind == "T":
            spec = NetworkSpec(name=spec.name, settings=spec.settings | {"size": padded})
        return spec, padded

    def _build_partner(self) -> nn.Module:
        settings = self.settings
        if not settings.multi_view:
            spec, padded = self._describe(settings.networks[-1], settings.patch_size)
            return _AnySize(spec.build(self.plan), padded, mirrored=settings.mirrored_partner)
        block = self.spec.settings["levels"][0]["stride"]
        whole = list(map(round_up, settings.patch_size, (block[0], 2, 2), strict=True))
        spec, padded = self._describe(settings.networks[-1], view_size(whole))
        on_views = _AnySize(spec.build(self.plan), padded)
        classes = len(self.plan.labels.foreground)
        recomposed = MultiView(on_views, classes, whole, block, residual=settings.residual_views)
        return _AnySize(recomposed, whole, mirrored=settings.mirrored_partner)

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
        patches, count = torch.cat([batch["data"], batch["perturbed"]]), len(batch["data"])
        labelled, learning = zip(*(network(patches).split(count) for network in networks), strict=True)
        first, second = (self.supervised(logits, batch["seg"]) for logits in labelled)
        first_teaches = first["loss"] <= second["loss"]
        teacher = self.teacher_logits(batch, learning, first_teaches)
        students: Sequence[Tensor] = learning
        if settings.students == "worse":
            students = [torch.where(first_teaches, learning[1], learning[0])]
        taught = self.taught(teacher, batch)
        unsupervised = torch.stack([self.loss(Comparison.of(one, taught)) for one in students]).sum()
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

    @torch.no_grad()
    def teacher_logits(
        self, batch: dict[str, Tensor], learning: Sequence[Tensor], first_teaches: Tensor
    ) -> Tensor:
        """What the better network sees in the unlabelled patches."""
        if not self.teachers:
            # Chosen by `where`, on the device: an `if` would make every step wait for its losses.
            return torch.where(first_teaches, learning[0], learning[1])
        return self.teachers[0 if first_teaches else 1].eval()(batch["unlabelled"])

    def after_step(self, step: int) -> None:
        for teacher, network in zip(self.teachers, (self.network, self.partner), strict=False):
            self.follow(teacher, network, step)

    def adversarial(
        self, discriminator: Discriminator, batch: dict[str, Tensor], logits: Sequence[Tensor]
    ) -> dict[str, Tensor]:
        """The paper's equations 13 and 14. Each reaches only its own side: one backward pass serves both."""
        pasted, fewer = batch["pasted"], len(batch["pasted"])
        own_scans, own_classes = batch["data"][:fewer], batch["seg"][:fewer] & CLASS_BITS
        # Both sides get the same seams and the same blanks, or these would tell them apart.
        real_scans, classes = (
            torch.where(pasted, own, whole.flip(0, 2, 3, 4)[:fewer])
            for own, whole in ((own_scans, batch["data"]), (own_classes, batch["seg"] & CLASS_BITS))
        )
        known = classes != IGNORED
        predicted = torch.cat([class_probabilities(one.float()) * known for one in logits])
        scans = torch.cat([batch["perturbed"] * known] * len(logits))
        on_real = discriminator(real_scans * known, one_hot(classes, predicted.shape[1])).float()
        on_predicted = discriminator(scans, predicted.detach()).float()
        frozen = {name: weight.detach() for name, weight in discriminator.named_parameters()}
        fooling = torch.func.functional_call(discriminator, frozen, (scans, predicted)).float()
        return {
            "discriminator": F.softplus(-on_real).mean() + len(logits) * F.softplus(on_predicted).mean(),
            "adversarial": len(logits) * F.softplus(-fooling).mean(),
        }
