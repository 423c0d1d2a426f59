"""Refusing a setting that the chosen trainer would ignore, as found by watching it take one step."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import nn

from vesselseg.errors import InputError, listed
from vesselseg.inference.device import autocast, choose_dtype, move_to
from vesselseg.planners.plan import Plan
from vesselseg.trainers.base import Trainer
from vesselseg.trainers.data.batches import batches
from vesselseg.trainers.data.cases import CaseStore, Roles
from vesselseg.trainers.settings import FOR_HOOKS, Settings


def refuse_unused(
    trainer_type: type[Trainer],
    plan: Plan,
    settings: Settings,
    chosen: Iterable[str],
    store: CaseStore,
    roles: Roles,
    device: torch.device,
) -> None:
    """Raise an `InputError` if one of the `chosen` settings would be ignored."""
    if unread := unread_settings(trainer_type, plan, settings, chosen, store, roles, device):
        raise InputError(
            f"{trainer_type.__name__} does not use {listed(unread)} with these settings. Leave that out."
        )


def unread_settings(
    trainer_type: type[Trainer],
    plan: Plan,
    settings: Settings,
    names: Iterable[str],
    store: CaseStore,
    roles: Roles,
    device: torch.device,
) -> set[str]:
    """Those of `names` that are marked `ForHooks`, and that a throwaway trainer does not read in a step."""
    fields = type(settings).model_fields
    unread = {name for name in names if FOR_HOOKS in fields[name].metadata}
    if not unread:
        return unread
    with torch.random.fork_rng(devices=[]):
        trainer = trainer_type(plan, _watched(settings, unread))
        if any(edge % step for edge, step in zip(settings.patch_size, trainer.network.multiple, strict=True)):
            return set()  # no step can be taken, and training says why
        for _ in _trial(trainer, store, roles, device):
            if not unread:
                break
    return unread


def _watched(settings: Settings, unread: set[str]) -> Settings:
    """A copy that takes each name that is read out of `unread`."""

    def read(self: Settings, name: str) -> Any:
        if name == "__dict__":  # as when all are dumped or copied
            unread.clear()
        unread.discard(name)
        return object.__getattribute__(self, name)

    watching: Any = type("Watched", (type(settings),), {"__module__": __name__})
    copy = watching.model_construct(**dict(settings))
    watching.__getattribute__ = read
    return copy


def _trial(trainer: Trainer, store: CaseStore, roles: Roles, device: torch.device) -> Iterator[object]:
    """Calls each hook in turn, the cheapest first."""
    yield trainer.transforms()
    yield move_to(trainer, device).optimizers()
    if any(isinstance(layer, nn.BatchNorm3d) for layer in trainer.modules()):
        yield trainer.settings.fixed_norms_from  # the loop applies it to these layers
    batch = next(batches(trainer, store, roles, device, 0))
    yield batch
    with autocast(device, choose_dtype(trainer.settings.precision, device)):
        trainer(batch | {"spent": torch.full((), 0.5, device=device)})
    yield None
    trainer.after_step(0)
    yield None
