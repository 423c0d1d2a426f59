"""Mean teacher, the static baseline: the teacher is always a moving average of the student."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor

from vesselseg.planners.plan import Plan, Share
from vesselseg.trainers.semi_supervised import SemiSupervisedSettings, SemiSupervisedTrainer


class MeanTeacherSettings(SemiSupervisedSettings):
    teacher_decay: Share = 0.99


class MeanTeacherTrainer(SemiSupervisedTrainer):
    """The planned network, also taught on unlabelled scans by a moving average of itself."""

    settings_type = MeanTeacherSettings

    def __init__(self, plan: Plan, settings: Any) -> None:
        super().__init__(plan, settings)
        self.teacher = deepcopy(self.network).requires_grad_(False)

    def start_from(self, weights: dict[str, Tensor]) -> None:
        super().start_from(weights)
        self.teacher.load_state_dict(self.network.state_dict())

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        with torch.no_grad():
            taught = self.teacher.eval()(batch["unlabelled"])
        labelled, unlabelled = self.network(torch.cat([batch["data"], batch["perturbed"]])).chunk(2)
        terms = self.supervised(labelled, batch["seg"])
        unsupervised = self.unsupervised(unlabelled, taught, batch)
        loss = terms["loss"] + self.settings.unsupervised_weight * self.ramp(batch["spent"]) * unsupervised
        return terms | {"loss": loss, "supervised": terms["loss"], "unsupervised": unsupervised}

    @torch.no_grad()
    def after_step(self, step: int) -> None:
        decay = min(
            self.settings.teacher_decay, (step + 1) / (step + 10)
        )  # the first weights are soon forgotten
        pairs = zip(self.teacher.state_dict().values(), self.network.state_dict().values(), strict=True)
        for average, current in pairs:
            if average.is_floating_point():
                average.lerp_(current, 1 - decay)
