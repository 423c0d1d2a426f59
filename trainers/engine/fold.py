"""Training one fold: fit, calibrate, write the model, validate."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from vesselseg import cluster
from vesselseg.errors import InputError
from vesselseg.inference.loading import load_model, predictor_of
from vesselseg.inference.model_file import CoarseStage, ModelCard, read_card, save_model
from vesselseg.io.model_paths import MODEL_FILE
from vesselseg.io.stamps import content_digest, digest
from vesselseg.networks.screen import Screen
from vesselseg.planners.plan import Context, Plan, Task
from vesselseg.trainers.base import Trainer
from vesselseg.trainers.coarse import COARSE_SHARE, coarse_trainer
from vesselseg.trainers.data.batches import batches
from vesselseg.trainers.data.cases import CaseStore, Roles
from vesselseg.trainers.data.coarse import CoarseStore
from vesselseg.trainers.data.drafts import trusted_drafts
from vesselseg.trainers.data.planned import PlannedDataset
from vesselseg.trainers.engine.built_in import built_in_weights, takes_built_in_weights
from vesselseg.trainers.engine.calibration import Reference, calibrate
from vesselseg.trainers.engine.checkpoint import read_checkpoint, refuse_other_run
from vesselseg.trainers.engine.fine_tuning import fitting_weights
from vesselseg.trainers.engine.loop import Loop
from vesselseg.trainers.engine.retraining import COARSE_FOLDER, SUCCESSOR_FILE, install_model, training_place
from vesselseg.trainers.engine.screening import fit_screen, passes_the_labels
from vesselseg.trainers.engine.training_range import training_range
from vesselseg.trainers.engine.validation import validate_cases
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
    plan: Plan  # the dataset's, with the network of any model that is fine-tuned
    roles: Roles
    trainer_type: type[Trainer]
    settings: Settings
    device: torch.device
    folder: Path
    init: Path | None
    may_use_built_in: bool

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
            "built_in_start": self.may_use_built_in,
            "validation_slabs": bool(roles.validation_slabs),
        }

    def _new_trainer(self) -> Trainer:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.settings.seed)
            trainer = self.trainer_type(self.plan, self.settings)
        multiple = trainer.network.multiple
        if any(edge % step for edge, step in zip(self.settings.patch_size, multiple, strict=True)):
            raise InputError(
                f"patch_size is {self.settings.patch_size}, but must be a multiple of {multiple}."
            )
        if self.settings.patch_size == multiple:
            raise InputError(f"patch_size is {multiple}, one voxel of the coarsest level. Make it larger.")
        if self.init is not None:
            trainer.start_from(fitting_weights(self.init, trainer))
        elif not self._start_from_built_in(trainer):
            trainer.prime(batches(trainer, self.data.store, self.roles, torch.device("cpu"), 0))
        return trainer

    def _start_from_built_in(self, trainer: Trainer) -> bool:
        fits = (self.may_use_built_in or self.init is not None) and takes_built_in_weights(trainer.spec)
        if fits:
            channels, classes = len(self.plan.channels), len(self.plan.labels.foreground)
            trainer.start_from(built_in_weights(trainer.network, trainer.spec, channels, classes))
        return fits

    def _train(self, trainer: Trainer, place: Path) -> None:
        context = self.plan.context if trainer.takes_context else None
        settings = trainer.settings
        budget = [f"{settings.steps} steps"] * bool(settings.steps)
        budget += [f"{settings.minutes:g} minutes"] if settings.minutes else []
        logger.info("Training %s on %s, for %s.", self.folder, self.device, " or ".join(budget))
        if context and settings.minutes:
            trainer.settings = settings.model_copy(update={"minutes": settings.minutes * (1 - COARSE_SHARE)})
        loop = self._fit(trainer, place, self.data.store, self.roles)
        if loop.history.rows[-1].get("dice", 1) < _STUCK_DICE:
            logger.warning(
                "After %d steps the network finds almost no vessels in its training patches. Train for"
                " longer, or check that the labels lie on the vessels of their scans.",
                loop.step,
            )
        coarse = self._fit_coarse(context, place / COARSE_FOLDER) if context else None
        if cluster.rank() == 0:
            screen = self._fit_screen(loop)
            card = self._calibrated_card(loop, coarse, screen)
            save_model(
                place / SUCCESSOR_FILE, card, trainer.network, coarse.network if coarse else None, screen
            )
            install_model(place, self.folder)

    def _fit(self, trainer: Trainer, place: Path, store: CaseStore, roles: Roles) -> Loop:
        loop = Loop(trainer, self.device, place, self._identity())
        if checkpoint := read_checkpoint(place):
            refuse_other_run(place, checkpoint["identity"], loop.identity)
            loop.resume(checkpoint)
        cluster.wait_for_all()
        wants_drafts = trainer.uses_unlabelled and bool(getattr(trainer.settings, "draft_weight", 0))
        is_from_scratch = not self.may_use_built_in and self.init is None
        drafts = None
        if wants_drafts and not is_from_scratch and loop.spent < 1:
            drafts = trusted_drafts(self.data, roles, self.device)
        loop.run(partial(batches, loop.trainer, store, roles, self.device, drafts=drafts))
        return loop

    def _fit_coarse(self, context: Context, place: Path) -> Trainer:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.settings.seed)
            trainer = coarse_trainer(self.plan, context, self.settings)
        self._start_from_built_in(trainer)
        logger.info("Training the coarse network, which sees the wider context.")
        store = CoarseStore(self.data.store, context.factor, self.roles.hidden())
        self._fit(trainer, place, store, Roles(self.roles.fitted, [], []))
        return trainer

    def _fit_screen(self, loop: Loop) -> Screen | None:
        trainer = loop.trainer
        if trainer.network.reach is None:  # its output depends on all that it is shown
            return None
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.settings.seed)
            stream = batches(trainer, self.data.store, self.roles, self.device, loop.step)
            screen = fit_screen(trainer.network.eval(), stream, loop.dtype)
        return screen if screen and passes_the_labels(screen, self.data.store, self.roles) else None

    def _calibrated_card(self, loop: Loop, coarse: Trainer | None, screen: Screen | None) -> ModelCard:
        plan, trainer, store = self.plan, loop.trainer, self.data.store
        networks = [trainer.network, *([coarse.network] if coarse else [])]
        stage = None
        if coarse and plan.context:
            stage = CoarseStage(
                factor=plan.context.factor, patch_size=plan.context.patch_size, network=coarse.spec
            )
        card = ModelCard(
            **{name: getattr(plan, name) for name in Task.model_fields},
            trainer=self.trainer_type.__name__,
            network=trainer.spec,
            parameters=sum(weight.numel() for network in networks for weight in network.parameters()),
            patch_size=self.settings.patch_size,
            context=stage,
            small_copy=None if stage else trainer.small_copy(),
            training_range=training_range(self.data, self.roles.fitted),
            training=loop.identity,
        )
        fine, *rest = deepcopy(networks)
        predictor = predictor_of(card, [fine], rest, [screen], self.device, loop.dtype)
        logger.info("Calibrating on %d of the training cases.", len(self.roles.set_aside))
        references = [
            Reference.predicted(predictor, store.get(name), box, self.roles.validation_slabs.get(name, []))
            for name, box in self.roles.set_aside.items()
        ]
        postprocessing = calibrate(
            references,
            trainer.postprocessing,
            one_tree_among_others=plan.context is not None,
            least_threshold=trainer.least_threshold,
        )
        logger.info("Post-processing: %s", postprocessing.summary())
        return card.model_copy(update={"postprocessing": postprocessing})

    def _validate(self) -> dict[str, float]:
        kept_out = read_card(self.folder / MODEL_FILE).training.get("validation_slabs")
        slabs = self.roles.validation_slabs if kept_out else {}
        if not (names := self.roles.validation or list(slabs)):
            return {}
        if slabs:
            logger.info("With one labelled case, the score is that of slabs which training ignored.")
        model = load_model(self.folder, device=str(self.device), precision=self.settings.precision)
        return validate_cases(self.data, names, slabs, model, self.folder / "validation")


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
