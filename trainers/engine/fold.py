"""Training one fold: fit, calibrate, write the model, validate."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from vesselseg import cluster
from vesselseg.analysis.metrics.evaluation import evaluate
from vesselseg.errors import InputError
from vesselseg.inference.loading import load_model, ready_predictor
from vesselseg.inference.model_file import ModelCard, read_card, save_model
from vesselseg.inference.prediction import predict
from vesselseg.io.model_paths import MODEL_FILE
from vesselseg.io.stamps import content_digest, digest
from vesselseg.planners.plan import Task
from vesselseg.trainers.base import Trainer
from vesselseg.trainers.data.batches import batches
from vesselseg.trainers.data.cases import Roles
from vesselseg.trainers.data.planned import PlannedDataset
from vesselseg.trainers.engine.calibration import Reference, calibrate
from vesselseg.trainers.engine.checkpoint import read_checkpoint, refuse_other_run
from vesselseg.trainers.engine.fine_tuning import fitting_weights
from vesselseg.trainers.engine.loop import Loop
from vesselseg.trainers.engine.retraining import SUCCESSOR_FILE, install_model, training_place
from vesselseg.trainers.settings import Settings

logger = logging.getLogger(__name__)

_STUCK_DICE = 0.05


@dataclass(frozen=True)
class TrainedFold:
    folder: Path  # a MODEL for `predict`
    scores: dict[str, float]  # means over the validation cases; empty if the fold has none


@dataclass(frozen=True)
class FoldJob:
    data: PlannedDataset
    roles: Roles
    trainer_type: type[Trainer]
    settings: Settings
    device: torch.device
    folder: Path
    init: Path | None

    def run(self, *, overwrite: bool) -> TrainedFold:
        with _claimed(self.folder):
            trainer = self._new_trainer()  # first, so that a wrong call costs no earlier work
            place = training_place(self.folder, self._identity(), overwrite=overwrite)
            if place is None:
                refuse_other_run(self.folder, read_card(self.folder / MODEL_FILE).training, self._identity())
                logger.info("%s is already trained. --overwrite trains it anew.", self.folder)
            else:
                self._train(trainer, place)
            cluster.wait_for_all()
            return TrainedFold(self.folder, self._validate())

    def _identity(self) -> dict[str, Any]:
        """All that decides the weights."""
        roles, cases = self.roles, self.data.fingerprint.cases
        used = [
            *roles.fitted,
            *roles.set_aside,
            *(roles.unlabelled if self.trainer_type.uses_unlabelled else []),
        ]
        return self.settings.model_dump(mode="json", exclude={"compile"}) | {
            "trainer": self.trainer_type.__name__,
            "plan": self.data.plan.digest(),
            "cases": digest([(name, cases[name].source.content) for name in used]),
            "init": self.init and content_digest(self.init),
        }

    def _new_trainer(self) -> Trainer:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.settings.seed)
            trainer = self.trainer_type(self.data.plan, self.settings)
        multiple = trainer.network.multiple
        if any(edge % step for edge, step in zip(self.settings.patch_size, multiple, strict=True)):
            raise InputError(
                f"patch_size is {self.settings.patch_size}, but must be a multiple of {multiple}."
            )
        if self.settings.patch_size == multiple:
            raise InputError(f"patch_size is {multiple}, one voxel of the coarsest level. Make it larger.")
        if self.init is None:
            trainer.prime(batches(trainer, self.data.store, self.roles, torch.device("cpu"), 0))
        else:
            trainer.start_from(fitting_weights(self.init, trainer))
        return trainer

    def _train(self, trainer: Trainer, place: Path) -> None:
        loop = Loop(trainer, self.device, place, self._identity())
        if checkpoint := read_checkpoint(place):
            refuse_other_run(place, checkpoint["identity"], loop.identity)
            loop.resume(checkpoint)
        budget = [f"{self.settings.steps} steps"] * bool(self.settings.steps)
        budget += [f"{self.settings.minutes:g} minutes"] if self.settings.minutes else []
        logger.info("Training %s on %s, for %s.", self.folder, self.device, " or ".join(budget))
        cluster.wait_for_all()
        loop.run(self.data.store, self.roles)
        if loop.history.rows[-1].get("dice", 1) < _STUCK_DICE:
            logger.warning(
                "After %d steps the network finds almost no vessels in its training patches. Train for"
                " longer, or check that the labels lie on the vessels of their scans.",
                loop.step,
            )
        if cluster.rank() == 0:
            save_model(place / SUCCESSOR_FILE, self._calibrated_card(loop), trainer.network)
            install_model(place, self.folder)

    def _calibrated_card(self, loop: Loop) -> ModelCard:
        plan, trainer = self.data.plan, loop.trainer
        classes, patch = len(plan.labels.foreground), self.settings.patch_size
        predictor = ready_predictor([deepcopy(trainer.network)], classes, patch, self.device, loop.dtype)
        logger.info("Calibrating on %d of the training cases.", len(self.roles.set_aside))
        references = [
            Reference.predicted(predictor, self.data.store.get(name), box)
            for name, box in self.roles.set_aside.items()
        ]
        postprocessing = calibrate(references)
        logger.info("Post-processing: %s", postprocessing.summary())
        return ModelCard(
            **{name: getattr(plan, name) for name in Task.model_fields},
            trainer=self.trainer_type.__name__,
            network=trainer.spec,
            parameters=sum(weight.numel() for weight in trainer.network.parameters()),
            patch_size=patch,
            postprocessing=postprocessing,
            training=loop.identity,
        )

    def _validate(self) -> dict[str, float]:
        cases = {name: self.data.raw.cases[name] for name in self.roles.validation}
        if not cases:
            return {}
        output = self.folder / "validation"
        model = load_model(self.folder, device=str(self.device), precision=self.settings.precision)
        scans = {name: case.images for name, case in cases.items()}
        outcome = predict(scans, output, model, channel=self.data.raw.layout.channel)
        if outcome.failed:
            raise InputError(
                "\n  ".join(["The model is written, but not validated:", *outcome.failed.values()])
            )
        scores = {}
        if cluster.rank() == 0:
            references = {name: case.label for name, case in cases.items() if case.label}
            evaluation = evaluate(references, outcome.done, output, labels=self.data.plan.labels)
            scores = evaluation.foreground_mean.to_dict()
        return cluster.gather(scores)[0]


@contextmanager
def _claimed(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / f".lock{cluster.rank()}", timeout=0):
            yield
    except Timeout:
        raise InputError(
            f"Another process is training {folder}. Wait for it, or use another --name."
        ) from None
