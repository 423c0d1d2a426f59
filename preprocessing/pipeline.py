"""`plan-and-preprocess`: check a dataset, plan it, and bring its cache up to date."""

import logging
import shutil
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path

from vesselseg import cluster
from vesselseg.batch import run_cases
from vesselseg.datasets.dataset import Dataset, find_dataset, load_dataset
from vesselseg.datasets.finding import Sources
from vesselseg.datasets.layout import Layout
from vesselseg.datasets.splits import Splits, make_splits, read_splits
from vesselseg.errors import InputError, listed
from vesselseg.io.files import PathLike, set_aside
from vesselseg.io.json_files import read_json
from vesselseg.planners.fingerprint import Fingerprint
from vesselseg.planners.plan import Plan
from vesselseg.planners.stored import checked_splits, settle_plan, settle_splits
from vesselseg.planners.workspace import Workspace
from vesselseg.plugins import PLANNERS
from vesselseg.preprocessing.cache import EntryInfo, current_info, entry_key, write_entry
from vesselseg.preprocessing.prepare import target_shape
from vesselseg.preprocessing.survey import fingerprint_dataset, read_case, refuse_faults
from vesselseg.preprocessing.workspaces import claim_workspace, find_workspace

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
    images: Sources | None = None,
    labels: PathLike | None = None,
    channel: int | str | None = None,
    background: int | None = None,
    replan: bool = False,
    workers: int | None = None,
) -> Planned:
    """Plan a dataset and cache its scans, redoing only what changed. One error lists all of its faults.

    Parameters
    ----------
    dataset : path or int
        A dataset's folder, or its number or name under $nnUNet_raw.
    workdir : path
        Gets a folder for the dataset, with its plan, its cache and later its runs.
    planner : str
        A name from `vesselseg list`.
    modality : str, optional
        Such as "CT" or "MRA". By default it comes from dataset.json, or from the voxels.
    images, labels : str, optional
        Where the scans and their labels lie within the dataset: folders, or patterns such as
        "{case}.img.nii.gz". A list of `images` has one per channel. These and the next two are remembered.
    channel : int or str, optional
        Of scans that hold several channels, the one to read: its number, from 1, or its name.
    background : int, optional
        The background's value in label maps that have no 0.
    replan : bool
        Plan anew even if plans.json was edited. The edited file is moved to replaced/.
    workers : int, optional
        How many cases to read at a time. By default one per core, up to 8.

    Returns
    -------
    Planned
        The plan, the dataset's work folder, the folds, and the names of the cases.
    """
    planner_class = PLANNERS.load(planner)
    layout = Layout.stored_in(find_workspace(find_dataset(dataset), workdir).folder)
    layout = layout.updated(images=images, labels=labels, channel=channel, background=background)
    raw = load_dataset(dataset, modality=modality, layout=layout)
    workspace = find_workspace(raw.folder, workdir, raw)
    cluster.wait_for_all()  # all processes must find the same one
    if cluster.rank() == 0:
        claim_workspace(workspace, raw.folder)
    labelled = [name for name, case in raw.cases.items() if case.label]
    fingerprint = fingerprint_dataset(raw, workspace, workers)
    fresh = planner_class(fingerprint).plan()
    if cluster.rank() == 0:
        raw.layout.store_in(workspace.folder)
        if replan and not _is_as_planned(workspace.plan):
            set_aside([workspace.plan], workspace.folder, "was edited")
        settle_plan(workspace, fresh, replan=replan)
        _settle_folds(workspace, raw, fingerprint)
    cluster.wait_for_all()
    plan, splits = read_json(workspace.plan, Plan), checked_splits(workspace, labelled)
    _report(plan, _fill_cache(raw, fingerprint, plan, workspace, workers))
    unlabelled = [name for name, case in raw.cases.items() if not case.label]
    return Planned(plan, workspace.folder, splits, labelled, unlabelled)


def _is_as_planned(path: Path) -> bool:
    with suppress(InputError):
        return (plan := read_json(path, Plan)).checksum == plan.digest()
    return False


def _settle_folds(workspace: Workspace, dataset: Dataset, fingerprint: Fingerprint) -> None:
    """New folds keep the copies of one scan together, so that none is validated on what it trained on."""
    by_scan = defaultdict(list)
    for name in fingerprint.labelled():
        by_scan[fingerprint.cases[name].shape, fingerprint.cases[name].voxels_checksum].append(name)
    copies = {names[0]: names for names in by_scan.values()}
    if not (dataset.splits or workspace.splits.exists()):
        folds = [
            {
                part: sorted(name for first in firsts for name in copies[first])
                for part, firsts in fold.items()
            }
            for fold in make_splits(copies)
        ]
        dataset = replace(dataset, splits=folds)
    settle_splits(workspace, dataset, fingerprint.labelled())
    folds = read_splits(workspace.splits)
    for names in (set(names) for names in copies.values() if len(names) > 1):
        leaks = [
            str(at) for at, fold in enumerate(folds) if names & {*fold["train"]} and names & {*fold["val"]}
        ]
        harm = f"fold {listed(leaks)} trains and validates on it" if leaks else "training counts it each time"
        logger.warning("%s are duplicates of one scan, so %s. Keep only one.", listed(names), harm)


def _fill_cache(
    dataset: Dataset, fingerprint: Fingerprint, plan: Plan, workspace: Workspace, workers: int | None
) -> dict[str, EntryInfo]:
    keys = {name: entry_key(case, plan) for name, case in fingerprint.cases.items()}
    current = {
        name: info for name in keys if (info := current_info(workspace.cached(name, keys[name]), keys[name]))
    }
    stale = sorted(keys.keys() - current.keys())
    _check_free_space(workspace, fingerprint, plan, stale)
    cluster.wait_for_all()  # all processes must find the same cases stale
    needed = {workspace.cached(name, key) for name, key in keys.items()}
    for path in set(workspace.cache.rglob("[!.]*.npz")) - needed:
        with suppress(PermissionError):  # mapped, on Windows
            path.unlink(missing_ok=True)

    def write(name: str) -> EntryInfo:
        channels, label_map = read_case(dataset.cases[name], dataset)
        return write_entry(workspace.vacate(name, keys[name]), channels, label_map, plan, keys[name])

    outcome = cluster.gather_outcomes(
        run_cases(write, cluster.share(stale), title="Caching", workers=workers)
    )
    refuse_faults(dataset, [f"{name}: {why}" for name, why in outcome.failed.items()])
    logger.info("Cached %d cases in %s; %d were up to date.", len(stale), workspace.cache, len(current))
    return current | outcome.done


def _check_free_space(workspace: Workspace, fingerprint: Fingerprint, plan: Plan, stale: list[str]) -> None:
    needed = 0
    for name in stale:
        case, path = fingerprint.cases[name], workspace.cache / f"{name}.npz"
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
