"""Reading every case of a dataset: its faults in one list, and its fingerprint."""

import logging
from contextlib import suppress
from math import prod

from pydantic import TypeAdapter

from vesselseg import cluster
from vesselseg.batch import run_cases
from vesselseg.datasets.dataset import Case, Dataset
from vesselseg.datasets.label_checks import LabelFit, label_faults, measure_fit
from vesselseg.errors import InputError
from vesselseg.io.files import printable, set_aside, write_json
from vesselseg.io.json_files import read_json
from vesselseg.io.labels import read_labels
from vesselseg.io.modality import is_ct
from vesselseg.io.scans import Scan, read_channels
from vesselseg.io.stamps import content_digest, digest, file_stamp
from vesselseg.planners.fingerprint import CaseFingerprint, Fingerprint, Source, fingerprint_case
from vesselseg.planners.workspace import Workspace
from vesselseg.preprocessing.prepare import check_scale
from vesselseg.preprocessing.targets import MOST_CLASSES

logger = logging.getLogger(__name__)


def case_source(dataset: Dataset, name: str, known: CaseFingerprint | None) -> Source:
    """Changes with a case's files, and with how the dataset says to read them."""
    case = dataset.cases[name]
    files = [*case.images, case.label] if case.label else case.images
    picked = [] if dataset.layout.channel is None else [str(dataset.layout.channel)]
    reading = [dataset.labels.names, dataset.channels, *picked]
    stamp = digest(file_stamp(files), reading)
    if known and known.source.stamp == stamp:
        return known.source
    return Source(stamp=stamp, content=digest(content_digest(*files), reading))


def read_case(case: Case, dataset: Dataset) -> tuple[list[Scan], Scan | None]:
    try:
        channels = read_channels(case.images, channel=dataset.layout.channel)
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


def refuse_faults(dataset: Dataset, faults: list[str]) -> None:
    if faults:
        count = "a fault" if len(faults) == 1 else f"{len(faults)} faults"
        raise InputError("\n  ".join([f"{dataset.folder} has {count}:", *faults]))


def stored_fingerprint(workspace: Workspace) -> Fingerprint | None:
    """None if it is missing or damaged."""
    with suppress(InputError):
        return read_json(workspace.fingerprint, Fingerprint)
    return None


def survey_case(dataset: Dataset, name: str, source: Source) -> tuple[CaseFingerprint, LabelFit | None]:
    channels, label_map = read_case(dataset.cases[name], dataset)
    ct, ignore = [is_ct(channel) for channel in dataset.channels], dataset.labels.ignore
    fit = measure_fit(channels, label_map.voxels, ignore) if label_map else None
    return fingerprint_case(channels, label_map, ignore=ignore, ct=ct, source=source), fit


def fingerprint_dataset(dataset: Dataset, workspace: Workspace, workers: int | None) -> Fingerprint:
    """Read the cases that are new or changed, and warn of labels that do not fit their scans."""
    known = stored.cases if (stored := stored_fingerprint(workspace)) else {}
    known_fits: dict[str, LabelFit | None] = {}  # by the content of a case's files
    with suppress(InputError):
        known_fits = read_json(workspace.label_fits, TypeAdapter(dict[str, LabelFit | None]))

    def measure(name: str) -> tuple[CaseFingerprint, LabelFit | None]:
        source = case_source(dataset, name, known.get(name))
        if name in known and known[name].source.content == source.content and source.content in known_fits:
            return known[name].model_copy(update={"source": source}), known_fits[source.content]
        return survey_case(dataset, name, source)

    outcome = cluster.gather_outcomes(
        run_cases(measure, cluster.share(dataset.cases), title="Checking", workers=workers)
    )
    cases = {name: case for name, (case, _) in outcome.done.items()}
    fingerprint = Fingerprint(channels=dataset.channels, labels=dataset.labels, cases=cases)
    faults = [*dataset.faults, *(f"{name}: {why}" for name, why in outcome.failed.items())]
    faults += _scale_faults(fingerprint)
    if len(dataset.labels.foreground) > MOST_CLASSES:
        faults.append(
            f"It has {len(dataset.labels.foreground)} classes; training takes up to {MOST_CLASSES}."
        )
    if not faults and not fingerprint.with_vessels():
        faults.append("No label marks a vessel. With no labels yet, start with `vesselseg annotate start`.")
    if cluster.rank() == 0 and cases:  # also with faults, so that the next run reads only what was mended
        for name, fault in label_faults(
            {name: fit for name, (_, fit) in outcome.done.items() if fit}
        ).items():
            logger.warning("%s: %s", printable(name), fault)
        if known and not outcome.failed and _scans(known).isdisjoint(_scans(cases)):
            runs = sorted({fold.parent for fold in workspace.folder.glob("*/fold_*")})
            set_aside(runs, workspace.folder, "was trained on scans that the dataset no longer has")
        fits = {case.source.content: fit and fit.model_dump() for case, fit in outcome.done.values()}
        write_json(workspace.label_fits, fits)
        write_json(workspace.fingerprint, fingerprint.model_dump())
    refuse_faults(dataset, faults)
    return fingerprint


def _scans(cases: dict[str, CaseFingerprint]) -> set[object]:
    return {key for case in cases.values() for key in (case.voxels_checksum, case.source.content)}


def _scale_faults(fingerprint: Fingerprint) -> list[str]:
    spacings = sorted((case.spacing_mm for case in fingerprint.cases.values()), key=prod)
    faults = []
    for name, case in fingerprint.cases.items():
        try:
            check_scale(case.shape, case.spacing_mm, spacings[len(spacings) // 2], "most of the dataset")
        except InputError as error:
            faults.append(f"{name}: {error}")
    return faults
