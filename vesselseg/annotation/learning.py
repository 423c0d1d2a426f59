"""Training a round's model on the labels that people have accepted."""

import logging
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from vesselseg.annotation.comparison import compare_models, mean_corrections, slabs_to_keep_out
from vesselseg.annotation.project.folder import Project
from vesselseg.annotation.project.intake import cohort_of
from vesselseg.annotation.project.state import BUILT_IN, Round, Slab, Training, drafter_name
from vesselseg.inference.device import choose_device
from vesselseg.inference.model_file import read_card
from vesselseg.io.files import copy_file, write_json
from vesselseg.io.formats.nifti import write_nifti
from vesselseg.io.model_paths import MODEL_FILE
from vesselseg.io.stamps import digest
from vesselseg.planners.plan import Plan
from vesselseg.preprocessing.pipeline import plan_and_preprocess
from vesselseg.preprocessing.workspaces import find_workspace
from vesselseg.trainers.base import Trainer
from vesselseg.trainers.engine.built_in import takes_built_in_weights
from vesselseg.trainers.engine.training import find_trainer, resolve_settings, train

logger = logging.getLogger(__name__)

_MOST_UNLABELLED = 32  # a round's steps cannot use more, and each costs time and room in the cache


def train_round(project: Project, training: Training, device: str) -> None:
    """Train the next round's model, compare it with the others, and add the round to the state."""
    trainer_type, device_type = find_trainer(training.trainer), choose_device(device).type
    labels, number = project.label_digests(), project.round + 1
    dataset, workdir = project.work / "cases", project.work / "runs"
    kept_out = slabs_to_keep_out(project)
    cases = _write_view(project, dataset, kept_out, with_unlabelled=trainer_type.uses_unlabelled)
    find_workspace(dataset, workdir).splits.unlink(missing_ok=True)  # they would be those of fewer labels
    plan = plan_and_preprocess(dataset, workdir=workdir).plan

    budget = training.model_dump(include={"steps", "minutes", "seed"}, exclude_none=True)
    settings = training.settings | budget
    if not settings.keys() & {"steps", "minutes", "preset"}:
        settings["steps"] = trainer_type.default_steps  # rounds build on each other, so none need be longer
    asked = "none" if training.from_scratch else training.init
    own = None if asked else _best_model_that_fits(project, trainer_type, plan, settings, device)
    init = None if asked == drafter_name(BUILT_IN) else asked or own
    # A stopped run resumes only if all that decides it is unchanged; else it is left behind.
    key = digest(training.model_dump(), labels, cases, plan.checksum, device_type)
    name = f"round_{number}_{key[:8]}"
    (fold,) = train(
        dataset, trainer=trainer_type, name=name, init=init, settings=settings, device=device, workdir=workdir
    )
    copy_file(fold.folder / MODEL_FILE, project.model(number))
    new = Round(training=training, labels=labels, fine_tuned=own is not None, kept_out=kept_out)
    project.state.rounds.append(compare_models(project, new, device))
    shutil.rmtree(project.predictions, ignore_errors=True)
    project.save()


def _write_view(
    project: Project, folder: Path, kept_out: Mapping[str, Slab], *, with_unlabelled: bool
) -> list[str]:
    """A dataset that lists only the cases to train on, so that hundreds of others need no cache."""

    def relative(path: Path) -> str:
        return Path(os.path.relpath(path, folder)).as_posix()

    labelled = {case: project.label(case) for case in project.trainable()}
    for case, slab in kept_out.items():
        grid = project.grid(case)
        label = np.array(project.read(labelled[case], grid))
        label[slab.box] = project.labels.ignore
        labelled[case] = project.work / "labels" / f"{case}.nii.gz"
        write_nifti(labelled[case], label, grid)
    unlabelled = []
    if with_unlabelled:
        pool = [case for case in project.in_scope() if case not in labelled]
        unlabelled = cohort_of(project).shortlist(pool, _MOST_UNLABELLED, seed=project.round)
    listing = {
        case: {
            "images": [relative(project.scan(case))],
            "label": relative(labelled[case]) if case in labelled else None,
        }
        for case in (*labelled, *unlabelled)
    }
    write_json(folder / "dataset.json", project.description() | {"dataset": listing})
    return list(listing)


def _best_model_that_fits(
    project: Project, trainer_type: type[Trainer], plan: Plan, settings: dict, device: str
) -> Path | None:
    """The project's best model with this round's network, unless the built-in one is a better start."""
    if not project.round:
        return None
    means = mean_corrections(project.state.rounds[-1].corrections) or {project.round: 0.0}
    trainer = trainer_type(plan, resolve_settings(trainer_type, plan, choose_device(device), settings))
    if project.drafted_by == BUILT_IN and takes_built_in_weights(trainer.spec):
        return None
    network = trainer.spec.model_dump(mode="json")
    for model in map(project.model, sorted(means.keys() - {BUILT_IN}, key=lambda one: (means[one], -one))):
        if model.exists() and read_card(model).network.model_dump(mode="json") == network:
            logger.info("Fine-tuning %s.", model)
            return model
    logger.info("No earlier model has this network, so none is fine-tuned.")
    return None
