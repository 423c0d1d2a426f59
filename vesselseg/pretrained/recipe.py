"""How the built-in model is made: `python -m vesselseg.pretrained.recipe FOLDER`. It sees no real scan."""

import argparse
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from vesselseg.inference.device import choose_device
from vesselseg.inference.model_file import ModelCard, save_model
from vesselseg.io.classes import Labels
from vesselseg.io.model_paths import MODEL_FILE
from vesselseg.phantoms.randomized.patches import PatchSource
from vesselseg.planners.plan import Levels, NetworkPlan, Plan, Preprocessing, Task
from vesselseg.planners.topology import plan_levels
from vesselseg.preprocessing.levels import BLOOD, BRIGHTEST, DARKEST
from vesselseg.preprocessing.targets import CORE_BIT
from vesselseg.progress import set_verbose
from vesselseg.trainers.base import Trainer
from vesselseg.trainers.engine.checkpoint import read_checkpoint, refuse_other_run
from vesselseg.trainers.engine.loop import Loop
from vesselseg.trainers.losses import Comparison, cross_entropy
from vesselseg.trainers.unet import UNetSettings, UNetTrainer

STEPS = 26_000
_SHAPES = [(48, 48, 48), (48, 48, 48), (32, 56, 64), (16, 80, 80)]
_FIXED_NORMS_FROM = 0.3845  # of the steps. A few such varied patches give batch norm unsteady statistics.
_CENTRELINE_WEIGHT = 0.2
_CODES = np.array([0, 1, 1 | CORE_BIT], np.uint8)

PLAN = Plan(
    channels=["any"],
    labels=Labels(names={"background": 0, "vessel": 1}),
    preprocessing=Preprocessing(spacing_mm=(1, 1, 1), tolerance=(4, 4, 4), normalization=[Levels()]),
    mirror_axes=[0, 1, 2],
    patch_size=_SHAPES[0],
    batch_size=5,
    network=NetworkPlan(norm="batch", levels=plan_levels((1, 1, 1), _SHAPES[0], 3), local_contrast=True),
)


class SyntheticTrainer(UNetTrainer):
    """Scores each patch on its own, so that one of thin vessels counts as much as one of thick ones."""

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        comparison = Comparison.of(self.network(batch["data"]), batch["seg"])
        found, true, centreline = (
            values.flatten(1) for values in (comparison.predicted, comparison.true, batch["seg"] >= CORE_BIT)
        )
        dice = ((2 * (found * true).sum(1) + 50) / (found.sum(1) + true.sum(1) + 50)).mean()
        recall = (((found * centreline).sum(1) + 10) / (centreline.sum(1) + 10)).mean()
        loss = 2 * cross_entropy(comparison) + 1 - dice + _CENTRELINE_WEIGHT * (1 - recall)
        return {"loss": loss, "dice": dice.detach()}


def synthetic_batch(source: PatchSource, step: int) -> dict[str, Tensor]:
    rng = np.random.default_rng([source.seed, step, 1])
    shape, images, labels = _SHAPES[step % len(_SHAPES)], [], []
    for index in range(step * PLAN.batch_size, (step + 1) * PLAN.batch_size):
        image, label = source.patch(index, shape)
        if shape == _SHAPES[0] and rng.random() < 0.3:  # thick slices need not be axial
            order = rng.permutation(3)
            image, label = image.transpose(order), label.transpose(order)
        # A scan's levels are those of its brightest vessels, or of bone, and seldom those of one patch.
        gain, offset = BLOOD * np.exp(rng.normal(-0.45, 0.8)), rng.normal(0, 0.25)
        images.append(np.clip(float(gain) * (image + offset * rng.random()), DARKEST, BRIGHTEST))
        labels.append(_CODES[label])
    return {
        "data": torch.from_numpy(np.stack(images)[:, None]),
        "seg": torch.from_numpy(np.stack(labels)[:, None]),
    }


def _fit(trainer: Trainer, source: PatchSource, folder: Path, device: torch.device) -> None:
    loop = Loop(trainer, device, folder, {"steps": trainer.settings.steps, "seed": source.seed})
    if checkpoint := read_checkpoint(folder):
        refuse_other_run(folder, checkpoint["identity"], loop.identity)
        loop.resume(checkpoint)

    def batches_from(first_step: int) -> Iterator[dict[str, Tensor]]:
        for step in count(first_step):
            yield {key: values.to(device) for key, values in synthetic_batch(source, step).items()}

    loop.run(batches_from)


def pretrain(folder: Path, *, steps: int = STEPS, seed: int = 0, device: str = "auto") -> Path:
    """Train in `folder`, or carry on there, and give the model file.

    `steps` teach it vessels. A third as many then add organs, whole bodies and the vessels on them.
    """
    settings = UNetSettings(
        steps=steps,
        patch_size=PLAN.patch_size,
        batch_size=PLAN.batch_size,
        learning_rate=3e-3,
        weight_decay=0.05,
        fixed_norms_from=_FIXED_NORMS_FROM,
    )
    torch.manual_seed(seed)
    trainer, chosen = SyntheticTrainer(PLAN, settings), choose_device(device)
    _fit(trainer, PatchSource(seed), folder, chosen)
    trainer.settings = settings.model_copy(
        update={"steps": steps // 3 + 1, "learning_rate": 1.5e-3, "fixed_norms_from": 0}
    )
    _fit(trainer, PatchSource(seed + 1, bodies=True), folder / "bodies", chosen)
    card = ModelCard(
        **{name: getattr(PLAN, name) for name in Task.model_fields},
        trainer=SyntheticTrainer.__name__,
        network=trainer.spec,
        parameters=sum(weight.numel() for weight in trainer.parameters()),
        patch_size=PLAN.patch_size,
        training={"steps": steps, "seed": seed},
    )
    save_model(folder / MODEL_FILE, card, trainer.network)
    return folder / MODEL_FILE


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Train the built-in model. A stopped run resumes.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="auto")
    set_verbose()
    print(pretrain(**vars(parser.parse_args())))
