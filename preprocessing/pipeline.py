"""`plan-and-preprocess`: check a dataset, plan it, and bring its cache up to date."""

import logging
import shutil
from dataclasses import dataclass
from math import prod
from pathlib import Path

from vesselseg import cluster
from vesselseg.batch import run_cases
from vesselseg.datasets.dataset import Dataset, load_dataset
from vesselseg.datasets.splits import Splits
from vesselseg.errors import InputError
from vesselseg.io.files import PathLike
from vesselseg.io.json_files import read_json
from vesselseg.planners.fingerprint import Fingerprint
from vesselseg.planners.plan import Plan
from vesselseg.planners.stored import checked_splits, settle_plan, settle_splits
from vesselseg.planners.workspace import Workspace
from vesselseg.plugins import PLANNERS
from vesselseg.preprocessing.cache import EntryInfo, current_info, entry_key, write_entry
from vesselseg.preprocessing.prepare import target_shape
from vesselseg.preprocessing.survey import fingerprint_dataset, read_case, refuse_faults

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Planned:
    plan: Plan
    folder: Path  # holds plans.json, the cache and, later, the runs
    splits: Splits
    labelled: list[str]
    unlabelled: list[str]


def plan_and_preprocess(
    dataset: PathLike | int,
    *,
    workdir: PathLike = "vesselseg_work",
    planner: str = "VesselPlanner",
    modality: str | None = None,
    replan: bool = False,
    workers: int | None = None,
) -> Planned:
    """Plan a dataset and cache its scans, redoing only what changed. One error lists all of its faults.

    `dataset` is a folder, or a number or name under $nnUNet_raw. `modality` names the channel of a dataset
    without dataset.json. An edited plans.json is kept unless `replan` is set.
    """
    planner_class = PLANNERS.load(planner)
    raw = load_dataset(dataset, modality=modality)
    workspace = Workspace(Path(workdir), raw.name)
    labelled = [name for name, case in raw.cases.items() if case.label]
    fingerprint = fingerprint_dataset(raw, workspace, workers)
    fresh = planner_class(fingerprint).plan()
    if cluster.rank() == 0:
        settle_plan(workspace, fresh, replan=replan)
        settle_splits(workspace, raw, labelled)
    cluster.wait_for_all()
    plan, splits = read_json(workspace.plan, Plan), checked_splits(workspace, labelled)
    _report(plan, _fill_cache(raw, fingerprint, plan, workspace, workers))
    unlabelled = [name for name, case in raw.cases.items() if not case.label]
    return Planned(plan, workspace.folder, splits, labelled, unlabelled)


def _fill_cache(
    dataset: Dataset, fingerprint: Fingerprint, plan: Plan, workspace: Workspace, workers: int | None
) -> dict[str, EntryInfo]:
    keys = {name: entry_key(case, plan) for name, case in fingerprint.cases.items()}
    current = {name: info for name in keys if (info := current_info(workspace.cached(name), keys[name]))}
    stale = sorted(keys.keys() - current.keys())
    _check_free_space(workspace, fingerprint, plan, stale)
    cluster.wait_for_all()  # all processes must find the same cases stale
    for path in workspace.cache.glob("[!.]*.npz"):
        if path.stem not in keys:
            path.unlink(missing_ok=True)

    def write(name: str) -> EntryInfo:
        channels, label_map = read_case(dataset.cases[name], dataset)
        return write_entry(workspace.cached(name), channels, label_map, plan, keys[name])

    outcome = cluster.gather_outcomes(
        run_cases(write, cluster.share(stale), title="Caching", workers=workers)
    )
    refuse_faults(dataset, [f"{name}: {why}" for name, why in outcome.failed.items()])
    logger.info("Cached %d cases in %s; %d were up to date.", len(stale), workspace.cache, len(current))
    return current | outcome.done


def _check_free_space(workspace: Workspace, fingerprint: Fingerprint, plan: Plan, stale: list[str]) -> None:
    needed = 0
    for name in stale:
        case, path = fingerprint.cases[name], workspace.cached(name)
        voxels = prod(target_shape(case.shape, case.spacing_mm, plan.preprocessing))
        needed += voxels * (2 * len(plan.channels) + (case.vessel_share is not None))
        needed -= path.stat().st_size if path.exists() else 0
    if needed > (free := shutil.disk_usage(workspace.folder).free):
        raise InputError(
            f"The cache needs {needed / 1e9:.1f} GB, but {workspace.folder} has {free / 1e9:.1f} GB free."
            " Make room, or choose another --workdir."
        )


def _report(plan: Plan, entries: dict[str, EntryInfo]) -> None:
    for choice, reason in plan.reasons.items():
        logger.info("%s: %s", choice, reason)
    trips = {name: info.round_trip for name, info in entries.items() if info.round_trip}
    if not trips:
        logger.info("No label is resampled, so none loses anything.")
        return
    worst = min(trips, key=lambda name: trips[name].dice)
    logger.info(
        "%d labels are resampled. There and back, they keep a Dice of %.3f (worst: %s, %.3f),"
        " and their %d pieces become %d.",
        len(trips),
        sum(trip.dice for trip in trips.values()) / len(trips),
        worst,
        trips[worst].dice,
        sum(trip.pieces_before for trip in trips.values()),
        sum(trip.pieces_after for trip in trips.values()),
    )
