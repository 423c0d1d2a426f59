"""Keeping plans.json and splits_final.json current without undoing what a user did to them."""

import logging
from collections.abc import Collection

import numpy as np

from vesselseg.datasets.dataset import Dataset
from vesselseg.datasets.splits import Splits, make_splits, read_splits, split_faults
from vesselseg.errors import InputError, listed
from vesselseg.io.files import write_json
from vesselseg.io.json_files import read_json
from vesselseg.planners.plan import Levels, Plan, Preprocessing, Window
from vesselseg.planners.workspace import Workspace

logger = logging.getLogger(__name__)

_DRIFT = 0.1
_KEPT_REASONS = {"spacing_mm", "tolerance", "normalization"}


def _is_near(old: Preprocessing, new: Preprocessing) -> bool:
    if [one.method for one in old.normalization] != [one.method for one in new.normalization]:
        return False
    if any(
        a != b for a, b in zip(old.normalization, new.normalization, strict=True) if isinstance(a, Levels)
    ):
        return False
    windows_agree = all(
        np.allclose(
            [a.low, a.high, a.mean, a.std],
            [b.low, b.high, b.mean, b.std],
            rtol=0,
            atol=_DRIFT * (a.high - a.low),
        )
        for a, b in zip(old.normalization, new.normalization, strict=True)
        if isinstance(a, Window) and isinstance(b, Window)
    )
    return windows_agree and np.allclose(
        old.spacing_mm + old.tolerance, new.spacing_mm + new.tolerance, _DRIFT, 0
    )


def settle_plan(workspace: Workspace, fresh: Plan, *, replan: bool) -> Plan:
    """The plan to use, which is then also the stored one. An edited plan wins over `fresh`."""
    if workspace.plan.exists() and not replan:
        old = read_json(workspace.plan, Plan)
        if old.checksum != old.digest():
            if (old.channels, old.labels) != (fresh.channels, fresh.labels):
                raise InputError(
                    f"{workspace.plan} was edited, and its channels or labels are not the dataset's."
                    " Correct them, or use --replan to drop the edits."
                )
            logger.info("%s was edited and is kept. --replan drops the edits.", workspace.plan)
            return old
        if _is_near(old.preprocessing, fresh.preprocessing):  # one more case must not outdate the whole cache
            reasons = fresh.reasons | {key: old.reasons[key] for key in _KEPT_REASONS & old.reasons.keys()}
            fresh = fresh.model_copy(update={"preprocessing": old.preprocessing, "reasons": reasons})
    plan = Plan.model_validate(fresh.model_dump())  # as it will be read back, with its defaults spelled out
    plan = plan.model_copy(update={"checksum": plan.digest()})
    write_json(workspace.plan, plan.model_dump())
    return plan


def settle_splits(workspace: Workspace, dataset: Dataset, labelled: Collection[str]) -> None:
    """Keep the stored folds, or else store the dataset's own, or else new ones."""
    if not workspace.splits.exists():
        write_json(workspace.splits, dataset.splits or make_splits(labelled))
    elif dataset.splits and dataset.splits != read_splits(workspace.splits):
        logger.warning(
            "%s differs from the dataset's own and is kept. Delete it to use those.", workspace.splits
        )


def checked_splits(workspace: Workspace, labelled: Collection[str]) -> Splits:
    """The stored folds. A case that none mentions is allowed: it may be new, or held back on purpose."""
    splits = read_splits(workspace.splits)
    mentioned = {name for fold in splits for name in (*fold["train"], *fold["val"])}
    if faults := split_faults(splits, mentioned.intersection(labelled)):
        raise InputError("\n  ".join([f"In {workspace.folder}:", *faults]))
    if unused := set(labelled) - mentioned:
        logger.warning(
            "No fold mentions %s, so only the fold `all` trains on them. Delete %s to get new folds.",
            listed(unused),
            workspace.splits,
        )
    return splits
