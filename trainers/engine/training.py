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
from vesselseg.trainers.engine.fine_tuning import initial_model
from vesselseg.trainers.engine.fold import FoldJob, TrainedFold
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

    `steps` or `minutes` is the budget per fold. `init` is a model to fine-tune. A finished model is only
    replaced with `overwrite`.
    """
    trainer_type = find_trainer(trainer)
    name = name or trainer_type.__name__
    if Path(name).name != name or name.lower() == "cache" or name.startswith("."):
        raise InputError(f"A run cannot be named {name!r}. Give a plain folder name other than 'cache'.")
    chosen_device, data = choose_device(device), open_planned(dataset, workdir)
    flags = {"steps": steps, "minutes": minutes, "seed": seed}
    chosen = {**(settings or {}), **{key: value for key, value in flags.items() if value is not None}}
    shared_settings = resolve_settings(trainer_type, data.plan, chosen_device, chosen)

    jobs = []
    for fold in [folds] if isinstance(folds, int | str) else folds:
        roles = assign_roles(*data.fold(fold), data.fingerprint, data.store, shared_settings)
        if trainer_type.uses_unlabelled and not roles.unlabelled:
            raise InputError(
                f"{trainer_type.__name__} learns from unlabelled scans, and there are none."
                " Use -tr UNetTrainer, put scans into imagesUn/, or --set labelled_cases=N."
            )
        fold_settings = _with_budget(
            shared_settings, trainer_type.budget(data.plan, len(roles.fitted), chosen_device)
        )
        folder = data.workspace.folder / name / f"fold_{fold}"
        start = initial_model(init, folder) if init else None
        jobs.append(FoldJob(data, roles, trainer_type, fold_settings, chosen_device, folder, start))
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
