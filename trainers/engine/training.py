"""`train`: from a planned dataset to a model per fold."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from vesselseg.errors import InputError
from vesselseg.inference.device import choose_device
from vesselseg.io.files import PathLike
from vesselseg.io.json_files import validate
from vesselseg.planners.plan import Plan
from vesselseg.plugins import TRAINERS
from vesselseg.trainers.base import Trainer
from vesselseg.trainers.data.cases import assign_roles
from vesselseg.trainers.data.planned import open_planned
from vesselseg.trainers.engine.fine_tuning import initial_model, plan_for
from vesselseg.trainers.engine.fold import FoldJob, TrainedFold
from vesselseg.trainers.engine.stored_runs import earlier_defaults, stored_run
from vesselseg.trainers.engine.unused_settings import refuse_unused
from vesselseg.trainers.settings import Settings


def train(
    dataset: PathLike | int,
    folds: int | str | Sequence[int | str] = "all",
    *,
    trainer: str | type[Trainer] = "UNetTrainer",
    name: str | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int | None = None,
    init: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    device: str = "auto",
    workdir: PathLike = "vesselseg_work",
) -> list[TrainedFold]:
    """Train each fold in turn into `<workdir>/<dataset>/<name>/fold_N`. A stopped run resumes.

    Parameters
    ----------
    dataset : path or int
        As given to `plan_and_preprocess`.
    folds : int, "all", or a sequence of these
        "all" trains on every labelled case, and gives no score.
    trainer : str or class
    name : str, optional
        The run's folder. By default, the trainer's name.
    steps, minutes : optional
        The budget per fold. The first to run out ends training.
    seed : int, optional
    init : path or "none", optional
        A model to fine-tune. By default training starts from the built-in model, and with "none" at random.
    settings : mapping, optional
        Further fields of the trainer's settings.
    overwrite : bool
        Replace a finished model, or a stopped run of other settings.
    device : "auto", "cpu", "cuda", "cuda:N" or "mps"
    workdir : path

    Returns
    -------
    list of TrainedFold
        Each fold's `folder`, which `predict` takes, and its validation `scores`.
    """
    trainer_type = find_trainer(trainer)
    name = name or trainer_type.__name__
    if Path(name).name != name or name.lower() == "cache" or name.startswith("."):
        raise InputError(f"A run cannot be named {name!r}. Give a plain folder name other than 'cache'.")
    chosen_device, data = choose_device(device), open_planned(dataset, workdir)
    flags = {"steps": steps, "minutes": minutes, "seed": seed}
    chosen = {**(settings or {}), **{key: value for key, value in flags.items() if value is not None}}

    jobs = []
    for fold in [folds] if isinstance(folds, int | str) else folds:
        cases, folder = data.fold(fold), data.workspace.folder / name / f"fold_{fold}"
        start = None if init in (None, "none") else initial_model(init or "", folder)
        plan = plan_for(data.plan, start) if start else data.plan
        stored = {} if overwrite else stored_run(folder)
        kept = earlier_defaults(stored, trainer_type, chosen)
        given = resolve_settings(trainer_type, plan, chosen_device, kept | chosen)
        roles = assign_roles(*cases, data.fingerprint, data.store, given, wants_score=fold != "all")
        if trainer_type.uses_unlabelled and not roles.unlabelled:
            raise InputError(
                f"{trainer_type.__name__} learns from unlabelled scans, and there are none."
                " Use -tr UNetTrainer, put scans into imagesUn/, or --set labelled_cases=N."
            )
        budget = len(roles.fitted) * (given.steps_per_case or 0)
        budgeted = _with_budget(given, budget or trainer_type.budget(plan, len(roles.fitted), chosen_device))
        if not stored:  # a run that has begun keeps the settings that it was given
            refuse_unused(trainer_type, plan, budgeted, chosen, data.store, roles, chosen_device)
        jobs.append(
            FoldJob(data, plan, roles, trainer_type, budgeted, chosen_device, folder, start, init is None)
        )
    if not jobs:
        raise InputError("Give a fold to train: a number, or all.")
    return [job.run(overwrite=overwrite) for job in jobs]


def _with_budget(settings: Settings, budget: int) -> Settings:
    steps = settings.steps if settings.steps or settings.minutes else budget
    return settings.model_copy(update={"steps": steps, "forget_after": settings.forget_after or budget})


def find_trainer(trainer: str | type[Trainer]) -> type[Trainer]:
    found = TRAINERS.load(trainer) if isinstance(trainer, str) else trainer
    if not (isinstance(found, type) and issubclass(found, Trainer)):
        raise InputError(f"{trainer} is not a trainer: a subclass of vesselseg.trainers.base.Trainer.")
    return found


def resolve_settings(
    trainer_type: type[Trainer], plan: Plan, device: torch.device, chosen: Mapping[str, Any]
) -> Settings:
    defaults = trainer_type.defaults(plan, device, chosen)
    if "minutes" in chosen:
        defaults.pop("steps", None)
    return validate(
        trainer_type.settings_type, defaults | dict(chosen), f"The settings of {trainer_type.__name__}"
    )
