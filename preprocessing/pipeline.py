"""`plan-and-preprocess`: check a dataset, plan it, and bring its cache up to date."""

import logging
import shutil
from dataclasses import dataclass
from math import prod
from pathlib import Path

from vesselseg import cluster
from vesselseg.batch import run_cases
from vesselseg.errors import InputError
from vesselseg.io.dataset import Case, Dataset, load_dataset
from vesselseg.io.files import PathLike, write_json
from vesselseg.io.json_files import read_json
from vesselseg.io.labels import read_labels
from vesselseg.io.modality import is_ct
from vesselseg.io.scans import Scan, read_channels
from vesselseg.io.splits import Splits
from vesselseg.io.stamps import content_digest, digest, file_stamp
from vesselseg.planners.fingerprint import CaseFingerprint, Fingerprint, Source, fingerprint_case
from vesselseg.planners.plan import Plan, Workspace
from vesselseg.planners.stored import checked_splits, settle_plan, settle_splits
from vesselseg.plugins import PLANNERS
from vesselseg.preprocessing.cache import EntryInfo, current_info, entry_key, write_entry
from vesselseg.preprocessing.prepare import check_scale, target_shape
from vesselseg.preprocessing.targets import MOST_CLASSES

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
    fingerprint = _fingerprint(raw, workspace, workers)
    fresh = planner_class(fingerprint).plan()
    if cluster.rank() == 0:
        settle_plan(workspace, fresh, replan=replan)
        settle_splits(workspace, raw, labelled)
    cluster.wait_for_all()
    plan, splits = read_json(workspace.plan, Plan), checked_splits(workspace, labelled)
    _report(plan, _fill_cache(raw, fingerprint, plan, workspace, workers))
    unlabelled = [name for name, case in raw.cases.items() if not case.label]
    return Planned(plan, workspace.folder, splits, labelled, unlabelled)


def case_source(dataset: Dataset, name: str, known: CaseFingerprint | None) -> Source:
    """Changes with a case's files, and with how the dataset says to read them."""
    case = dataset.cases[name]
    files = [*case.images, case.label] if case.label else case.images
    reading = dataset.labels.names, dataset.channels
    stamp = digest(file_stamp(files), reading)
    if known and known.source.stamp == stamp:
        return known.source
    return Source(stamp=stamp, content=digest(content_digest(*files), reading))


def _read(case: Case, dataset: Dataset) -> tuple[list[Scan], Scan | None]:
    try:
        channels = read_channels(case.images)
    except InputError as error:
        try:  # so that a faulty label does not wait for the next run
            if case.label:
                read_labels(case.label, labels=dataset.labels)
        except InputError as second:
            raise InputError(f"{error}\n    {second}") from None
        raise
    if case.label is None:
        return channels, None
    return channels, read_labels(case.label, labels=dataset.labels, onto=channels[0].grid)


def _refuse(dataset: Dataset, faults: list[str]) -> None:
    if faults:
        count = "a fault" if len(faults) == 1 else f"{len(faults)} faults"
        raise InputError("\n  ".join([f"{dataset.folder} has {count}:", *faults]))


def _fingerprint(dataset: Dataset, workspace: Workspace, workers: int | None) -> Fingerprint:
    known = read_json(workspace.fingerprint, Fingerprint).cases if workspace.fingerprint.exists() else {}
    ct = [is_ct(name) for name in dataset.channels]

    def measure(name: str) -> CaseFingerprint:
        source = case_source(dataset, name, known.get(name))
        if name in known and known[name].source.content == source.content:
            return known[name].model_copy(update={"source": source})
        return fingerprint_case(
            *_read(dataset.cases[name], dataset), ignore=dataset.labels.ignore, ct=ct, source=source
        )

    outcome = cluster.gather_outcomes(
        run_cases(measure, cluster.share(dataset.cases), title="Checking", workers=workers)
    )
    fingerprint = Fingerprint(channels=dataset.channels, labels=dataset.labels, cases=outcome.done)
    faults = [*dataset.faults, *(f"{name}: {why}" for name, why in outcome.failed.items())]
    faults += _scale_faults(fingerprint)
    if len(dataset.labels.foreground) > MOST_CLASSES:
        faults.append(
            f"It has {len(dataset.labels.foreground)} classes; training takes up to {MOST_CLASSES}."
        )
    if not faults and not fingerprint.with_vessels():
        faults.append("No label marks a vessel. With no labels yet, start with `vesselseg annotate start`.")
    if (
        cluster.rank() == 0 and outcome.done
    ):  # also with faults, so that the next run reads only what was mended
        write_json(workspace.fingerprint, fingerprint.model_dump())
    _refuse(dataset, faults)
    return fingerprint


def _scale_faults(fingerprint: Fingerprint) -> list[str]:
    spacings = sorted((case.spacing_mm for case in fingerprint.cases.values()), key=prod)
    faults = []
    for name, case in fingerprint.cases.items():
        try:
            check_scale(case.shape, case.spacing_mm, spacings[len(spacings) // 2], "most of the dataset")
        except InputError as error:
            faults.append(f"{name}: {error}")
    return faults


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
        channels, label_map = _read(dataset.cases[name], dataset)
        return write_entry(workspace.cached(name), channels, label_map, plan, keys[name])

    outcome = cluster.gather_outcomes(
        run_cases(write, cluster.share(stale), title="Caching", workers=workers)
    )
    _refuse(dataset, [f"{name}: {why}" for name, why in outcome.failed.items()])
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
