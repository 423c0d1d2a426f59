"""The default trainer: the planned V-Net, on labelled patches."""

from collections.abc import Mapping
from typing import Any, Literal

import torch

from vesselseg.inference.model_file import NetworkSpec
from vesselseg.planners.plan import Plan
from vesselseg.trainers.base import Trainer
from vesselseg.trainers.settings import Settings

# The DiCo paper's recipe, with the learning rate of its authors' code.
PAPER = {
    "steps": 40_000,
    "forget_after": 40_000,
    "patch_size": (96, 96, 96),
    "batch_size": 1,
    "optimizer": "adamw",
    "learning_rate": 1e-3,
    "schedule": "polynomial",
    "fixed_norms_from": 1.0,
}


class UNetSettings(Settings):
    preset: Literal["planned", "paper"] = "planned"


def paper_levels(widths: list[int]) -> list[Any]:
    return [
        {"stride": [2 if index else 1] * 3, "kernel": [3] * 3, "width": width}
        for index, width in enumerate(widths)
    ]


def vnet_spec(plan: Plan, preset: str) -> NetworkSpec:
    if preset == "paper":
        levels, norm, encoder, decoder = (
            paper_levels([16, 32, 64, 128, 256]),
            "instance",
            [1, 2, 3, 3, 3],
            [1, 2, 3, 3],
        )
    else:
        levels, norm = [level.model_dump(mode="json") for level in plan.network.levels], plan.network.norm
        decoder = [1] * (len(levels) - 1)
        encoder = [*decoder, 2]
    settings: dict[str, Any] = {"levels": levels, "norm": norm, "encoder": encoder, "decoder": decoder}
    if preset != "paper" and plan.network.local_contrast:
        settings["local_contrast"] = True
    return NetworkSpec(name="vnet", settings=settings)


class UNetTrainer(Trainer):
    """A compact planned network, trained on the labelled cases."""

    settings_type = UNetSettings

    @classmethod
    def defaults(cls, plan: Plan, device: torch.device, chosen: Mapping[str, Any]) -> dict[str, Any]:
        return super().defaults(plan, device, chosen) | (PAPER if chosen.get("preset") == "paper" else {})

    @property
    def takes_context(self) -> bool:  # type: ignore[override]
        return self.settings.preset != "paper"

    def describe_network(self) -> NetworkSpec:
        return vnet_spec(self.plan, self.settings.preset)
