"""Reading every case of a dataset: its faults in one list, and its fingerprint."""

from math import prod

from vesselseg import cluster
from vesselseg.batch import run_cases
from vesselseg.datasets.dataset import Case, Dataset
from vesselseg.errors import InputError
from vesselseg.io.files import write_json
from vesselseg.io.json_files import read_json
from vesselseg.io.labels import read_labels
from vesselseg.io.modality import is_ct
from vesselseg.io.scans import Scan, read_channels
from vesselseg.io.stamps import content_digest, digest, file_stamp
from vesselseg.planners.fingerprint import CaseFingerprint, Fingerprint, Source, fingerprint_case
from vesselseg.planners.workspace import Workspace
from vesselseg.preprocessing.prepare import check_scale
from vesselseg.preprocessing.targets import MOST_CLASSES


def case_source(dataset: Dataset, name: str, known: CaseFingerprint | None) -> Source:
    """Changes with a case's files, and with how the dataset says to read them."""
    case = dataset.cases[name]
    files = [*case.images, case.label] if case.label else case.images
    reading = dataset.labels.names, dataset.channels
    stamp = digest(file_stamp(files), reading)
    if known and known.source.stamp == stamp:
        return known.source
    return Source(stamp=stamp, content=digest(content_digest(*files), reading))


def read_case(case: Case, dataset: Dataset) -> tuple[list[Scan], Scan | None]:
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


def refuse_faults(dataset: Dataset, faults: list[str]) -> None:
    if faults:
        count = "a fault" if len(faults) == 1 else f"{len(faults)} faults"
        raise InputError("\n  ".join([f"{dataset.folder} has {count}:", *faults]))


def fingerprint_dataset(dataset: Dataset, workspace: Workspace, workers: int | None) -> Fingerprint:
    known = read_json(workspace.fingerprint, Fingerprint).cases if workspace.fingerprint.exists() else {}
    ct = [is_ct(name) for name in dataset.channels]

    def measure(name: str) -> CaseFingerprint:
        source = case_source(dataset, name, known.get(name))
        if name in known and known[name].source.content == source.content:
            return known[name].model_copy(update={"source": source})
        return fingerprint_case(
            *read_case(dataset.cases[name], dataset), ignore=dataset.labels.ignore, ct=ct, source=source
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
    refuse_faults(dataset, faults)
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
