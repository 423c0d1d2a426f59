"""Training a round's model on the labels that people have accepted."""

import logging
import os
import shutil
from pathlib import Path

from vesselseg.annotation.project.folder import Project
from vesselseg.annotation.project.intake import cohort_of
from vesselseg.annotation.project.state import Round, Training
from vesselseg.inference.device import choose_device
from vesselseg.inference.model_file import read_card
from vesselseg.io.files import copy_file, write_json
from vesselseg.io.model_paths import MODEL_FILE
from vesselseg.io.stamps import digest
from vesselseg.planners.plan import Plan
from vesselseg.preprocessing.pipeline import plan_and_preprocess
from vesselseg.preprocessing.workspaces import find_workspace
from vesselseg.trainers.base import Trainer
from vesselseg.trainers.engine.training import find_trainer, resolve_settings, train

logger = logging.getLogger(__name__)

_MOST_UNLABELLED = 32  # a round's steps cannot use more, and each costs time and room in the cache


def train_round(project: Project, training: Training, device: str) -> None:
    """Train the next round's model, or fine-tune the last one, and add the round to the state."""
    trainer_type, device_type = find_trainer(training.trainer), choose_device(device).type
    labels, number = project.label_digests(), project.round + 1
    dataset, workdir = project.work / "cases", project.work / "runs"
    cases = _write_view(project, dataset, with_unlabelled=trainer_type.uses_unlabelled)
    find_workspace(dataset, workdir).splits.unlink(missing_ok=True)  # they would be those of fewer labels
    plan = plan_and_preprocess(dataset, workdir=workdir).plan

    budget = training.model_dump(include={"steps", "minutes", "seed"}, exclude_none=True)
    settings = training.settings | budget
    if not settings.keys() & {"steps", "minutes", "preset"}:
        settings["steps"] = trainer_type.default_steps  # rounds build on each other, so none need be longer
    init = None
    if not training.from_scratch:
        init = _last_model_that_fits(project, trainer_type, plan, settings, device)
    # A stopped run resumes only if all that decides it is unchanged; else it is left behind.
    key = digest(training.model_dump(), labels, cases, plan.checksum, device_type)
    name = f"round_{number}_{key[:8]}"
    (fold,) = train(
        dataset, trainer=trainer_type, name=name, init=init, settings=settings, device=device, workdir=workdir
    )
    shutil.rmtree(project.predictions, ignore_errors=True)
    copy_file(fold.folder / MODEL_FILE, project.model(number))
    project.state.rounds.append(Round(training=training, labels=labels, fine_tuned=init is not None))
    project.save()


def _write_view(project: Project, folder: Path, *, with_unlabelled: bool) -> list[str]:
    """A dataset that lists only the cases to train on, so that hundreds of others need no cache."""

    def relative(path: Path) -> str:
        return Path(os.path.relpath(path, folder)).as_posix()

    labelled = project.trainable()
    unlabelled = []
    if with_unlabelled:
        pool = [case for case in project.in_scope() if case not in labelled]
        unlabelled = cohort_of(project).shortlist(pool, _MOST_UNLABELLED, seed=project.round)
    listing = {
        case: {
            "images": [relative(project.scan(case))],
            "label": relative(project.label(case)) if case in labelled else None,
        }
        for case in (*labelled, *unlabelled)
    }
    write_json(folder / "dataset.json", project.description() | {"dataset": listing})
    return list(listing)


def _last_model_that_fits(
    project: Project, trainer_type: type[Trainer], plan: Plan, settings: dict, device: str
) -> Path | None:
    """More labels can change the plan, and with it the network."""
    if not project.round:
        return None
    last = project.model(project.round)
    trainer = trainer_type(plan, resolve_settings(trainer_type, plan, choose_device(device), settings))
    if read_card(last).network.model_dump(mode="json") != trainer.spec.model_dump(mode="json"):
        logger.info("The network is not that of %s, so it learns from scratch.", last)
        return None
    logger.info("Fine-tuning %s.", last)
    return last
