"""Which settings a trainer accepts, found without a dataset by the trial that `train` makes."""

from collections.abc import Iterator
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, Literal, get_args, get_origin

import numpy as np
import torch

from vesselseg.io.classes import Labels
from vesselseg.planners.plan import Context, Level, Levels, NetworkPlan, Plan, Preprocessing, Window
from vesselseg.preprocessing.cache import CachedCase, EntryInfo
from vesselseg.trainers.base import Trainer
from vesselseg.trainers.data.cases import Roles
from vesselseg.trainers.engine.training import resolve_settings
from vesselseg.trainers.engine.unused_settings import unread_settings
from vesselseg.trainers.settings import Settings

_PATCH = (32, 32, 32)
_BRIEF = {"patch_size": _PATCH, "batch_size": 1, "steps": 1, "forget_after": 1}


def accepted_settings(trainer_type: type[Trainer]) -> dict[str, str]:
    """The name of each setting that `train` takes, and what it needs besides, such as "adversarial=2d".

    The need is "" for a setting that is taken as things stand by default.
    """
    fields = trainer_type.settings_type.model_fields
    plans = _plans()
    trials: list[tuple[str, Plan, dict[str, Any]]] = [(need, plan, {}) for need, plan in plans.items()]
    trials += [
        (f"{name}={str(value).lower() if isinstance(value, bool) else value}", plans[""], {name: value})
        for name, value in _switches(trainer_type.settings_type)
    ]
    unread = set(fields)
    needs: dict[str, str] = {}
    for need, plan, chosen in trials:
        still = unread if need else set()  # nothing is known against a plug-in that fails on the made-up case
        with suppress(Exception):
            still = _unread(trainer_type, plan, chosen, unread)
        unread, needs = still, needs | dict.fromkeys(unread - still, need)
    return {name: needs[name] for name in fields if name in needs}


def _switches(settings_type: type[Settings]) -> Iterator[tuple[str, Any]]:
    """The other values of a trainer's own flags and choices. Inherited ones, such as a preset, come last."""
    for name, field in reversed(settings_type.model_fields.items()):
        choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
        if name not in Settings.model_fields:
            values = (True, False) if field.annotation is bool else choices
            yield from ((name, value) for value in values if value != field.default)


def _plans() -> dict[str, Plan]:
    """A plain plan, and one with each feature that brings settings of its own."""
    levels = [Level(stride=(2, 2, 2), kernel=(3, 3, 3), width=width) for width in (4, 8)]
    network = NetworkPlan(norm="batch", levels=levels)

    def plan(normalization: Levels | Window, context: Context | None = None) -> Plan:
        return Plan(
            channels=["scan"],
            labels=Labels(names={"vessel": 1}),
            preprocessing=Preprocessing(
                spacing_mm=(1, 1, 1), tolerance=(1, 1, 1), normalization=[normalization]
            ),
            mirror_axes=[0, 1, 2],
            patch_size=_PATCH,
            batch_size=1,
            network=network,
            context=context,
        )

    return {
        "": plan(Levels()),
        "CT": plan(Window(low=-100, high=400, mean=0, std=100)),
        "a coarse network": plan(Levels(), Context(factor=(2, 2, 2), patch_size=_PATCH, network=network)),
    }


def _unread(trainer_type: type[Trainer], plan: Plan, chosen: dict[str, Any], names: set[str]) -> set[str]:
    """`unread_settings` on a scan of one straight vessel."""
    codes = np.zeros(_PATCH, np.uint8)
    codes[:, 15:18, 15:18] = 1
    points, info = np.argwhere(codes), EntryInfo(key="", spacing_mm=(1, 1, 1))
    image = 4 * codes[None].astype(np.float16)
    case = CachedCase(info, image, points, codes, points, codes[codes > 0], points[:0])
    store: Any = SimpleNamespace(get=lambda _: case)
    device = torch.device("cpu")
    settings = resolve_settings(trainer_type, plan, device, _BRIEF | chosen)
    return unread_settings(trainer_type, plan, settings, names, store, Roles(["a"], ["a"], []), device)
