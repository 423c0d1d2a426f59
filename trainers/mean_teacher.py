"""Mean teacher, the static baseline: the teacher is always a moving average of the student."""

from typing import Any

import torch
from torch import Tensor

from vesselseg.planners.plan import Plan
from vesselseg.trainers.losses import Comparison
from vesselseg.trainers.semi_supervised import SemiSupervisedTrainer, teacher_of


class MeanTeacherTrainer(SemiSupervisedTrainer):
    """The planned network, also taught on unlabelled scans by a moving average of itself."""

    def __init__(self, plan: Plan, settings: Any) -> None:
        super().__init__(plan, settings)
        self.teacher = teacher_of(self.network)

    def start_from(self, weights: dict[str, Tensor]) -> None:
        super().start_from(weights)
        self.teacher.load_state_dict(self.network.state_dict())

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        with torch.no_grad():
            taught = self.taught(self.teacher.eval()(batch["unlabelled"]), batch)
        labelled, unlabelled = self.network(torch.cat([batch["data"], batch["perturbed"]])).split(
            len(batch["data"])
        )
        terms = self.supervised(labelled, batch["seg"])
        unsupervised = self.loss(Comparison.of(unlabelled, taught))
        loss = terms["loss"] + self.settings.unsupervised_weight * self.ramp(batch["spent"]) * unsupervised
        return terms | {"loss": loss, "supervised": terms["loss"], "unsupervised": unsupervised}

    def after_step(self, step: int) -> None:
        self.follow(self.teacher, self.network, step)
