"""`annotate start`: from a folder of scans to a project with its first drafts."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from vesselseg.annotation.project.editor_files import read_drawing
from vesselseg.annotation.project.folder import STATE_FILE, Project, locked, read_project
from vesselseg.annotation.project.handout import asked_for, hand_out
from vesselseg.annotation.project.intake import cohort_of, read_quantiles, take_in
from vesselseg.annotation.project.labelling import record_label, refuse_model_made
from vesselseg.annotation.project.setup import settle_setup
from vesselseg.annotation.project.state import State
from vesselseg.annotation.selection.clustering import cluster_scans
from vesselseg.batch import Outcome, run_cases
from vesselseg.classical.regions import Regions
from vesselseg.datasets.finding import Sources, as_paths, find_masks, find_scans
from vesselseg.errors import InputError, listed
from vesselseg.io.cases import Cases, FaultyCase
from vesselseg.io.files import PathLike

logger = logging.getLogger(__name__)


def annotate_start(
    project: PathLike,
    scans: Sources,
    *,
    count: int = 3,
    cases: Sequence[str] = (),
    clusters: int | None = None,
    cluster: int | str | None = None,
    labels: PathLike | None = None,
    classes: str | Sequence[str] = (),
    modality: str | None = None,
    masks: PathLike | None = None,
    brain_mask: str | None = None,
    dark: bool = False,
    channel: int | str | None = None,
    device: str = "auto",
) -> Outcome[Path]:
    """Copy scans into a project, cluster them, and hand out the first drafts.

    Called again, it adds new scans and labels, restores lost scans, and fills the first batch up.

    Parameters
    ----------
    project : path
        A new or empty folder, or an existing project.
    scans : path or sequence of paths
        Scans, folders of them, or patterns such as "{case}/ct.nii.gz".
    count : int
        How many typical cases to hand out.
    cases : sequence of str
        Hand out these cases instead.
    clusters : int, optional
        How many clusters to form. By default the scans decide.
    cluster : int or "all", optional
        From now on, hand out from this cluster only. They are numbered from 1.
    labels : path, optional
        An existing label map, or a folder of them, named after their scans.
    classes : str or sequence of str
        The names of classes 1, 2, ...
    modality : str, optional
        Such as "CT" or "MRA". By default it comes from the voxels.
    masks : path, optional
        A mask, or a folder with one per case, outside which nothing is labelled.
    brain_mask : {"classical", "synthstrip"}, optional
        Label only in and on the brain.
    dark : bool
        Whether the vessels are darker than their surroundings. The project remembers it.
    channel : int or str, optional
        Of scans that hold several channels, the one to take: its number, from 1, or its name.
    device : str
        "auto", "cpu", "cuda", "cuda:N" or "mps".

    Returns
    -------
    Outcome
        `done` has the folder of each new draft, and `failed` the reason for each case that was left out.
    """
    folder, own_masks = Path(project), Regions(masks)
    Regions(brain_mask=brain_mask)  # an unknown or missing tool is refused before any work
    found = _find_sources(scans)
    found_labels = Cases[Path]({}) if labels is None else find_masks(labels, known=found)
    sources, given = {case: paths[0] for case, paths in found.sound.items()}, found_labels.sound
    faulty = {case: fault.reason for case, fault in (found_labels.faults | found.faults).items()}
    if not sources:
        return Outcome(failed=faulty)
    _claim(folder)
    with locked(folder):
        earlier = _earlier_state(folder)
        setup = settle_setup(
            earlier.setup if earlier else None,
            sources,
            given,
            classes=[classes] if isinstance(classes, str) else classes,
            modality=modality,
            channel=channel,
            own_masks=masks is not None,
            brain_mask=brain_mask,
        )
        opened = Project(folder, earlier or State(setup=setup))
        opened.save()
        known = len(opened.state.cases)
        failed = faulty | take_in(opened, sources, own_masks, channel)
        if not opened.state.cases:
            return Outcome(failed=failed)
        if len(opened.state.cases) > known or clusters not in (None, opened.state.clusters):
            _cluster(opened, clusters or opened.state.clusters)
        opened.save()
        failed = _import_labels(opened, given) | failed
        opened.confine(cluster)
        chosen = asked_for(opened, cases) if cases else _first_batch(opened, count)
        outcome = _hand_out_drafts(opened, chosen, dark=dark, device=device)
        return Outcome(outcome.done, failed | outcome.failed)


def _find_sources(scans: Sources) -> Cases[tuple[Path, ...]]:
    """A project keeps its cases' names, so these must not depend on which other scans are given."""
    names: dict[str, Path] = {}
    found: dict[str, tuple[Path, ...] | FaultyCase] = {}
    for place in as_paths(scans):
        cases = find_scans(place)
        for case in cases:
            path = cases.faults[case].files[0] if case in cases.faults else cases[case][0]
            if names.setdefault(case, path) != path:
                raise InputError(f"{names[case]} and {path} are the same case, {case}. Rename one.")
        found |= {**cases.sound, **cases.faults}
    return Cases(found)


def _claim(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / STATE_FILE).exists() and any(folder.glob("[!.]*")):
        raise InputError(f"{folder} holds other files. Give a new or empty folder for the project.")


def _earlier_state(folder: Path) -> State | None:
    """A project that took in no scan is not settled yet."""
    state = read_project(folder, may_be_empty=True).state if (folder / STATE_FILE).exists() else None
    return state if state and state.cases else None


def _cluster(project: Project, count: int | None) -> None:
    from vesselseg.annotation.selection.cluster_picture import draw_clusters

    state, distances = project.state, cohort_of(project).distances
    clustering = cluster_scans(distances, count)
    if state.cluster is not None:  # the numbers may change, so the choice follows its scans
        members = [record.cluster == state.cluster for record in state.cases.values()]
        state.cluster = int(np.bincount(clustering.numbers[members]).argmax())
    state.clusters = count
    for record, number in zip(state.cases.values(), clustering.numbers.tolist(), strict=True):
        record.cluster = number
    picture = project.folder / "clusters.png"
    draw_clusters(picture, list(state.cases), read_quantiles(project), distances, clustering)
    sizes = ", ".join(map(str, np.bincount(clustering.numbers)[1:]))
    logger.info("Scans per cluster: %s. See %s.", sizes, picture)


def _import_labels(project: Project, given: Mapping[str, Path]) -> dict[str, str]:
    def take(case: str) -> None:
        if case not in project.state.cases:
            raise InputError(f"The label {given[case]} has no scan in the project. Name the two alike.")
        if case in project.faults:
            raise InputError(project.faults[case])
        drawn = read_drawing(given[case], project.grid(case), project.labels)
        if drawn.min() > 0:  # its background may have the number of the ignore label
            raise InputError(f"{given[case]}: No voxel is 0. Save it with 0 for the background.")
        refuse_model_made(given[case], case)
        record_label(project, case, drawn, given[case].name)

    labelled = given.keys() & set(project.labelled())
    if labelled:
        logger.info("These keep the label they have; `accept --file` replaces one: %s.", listed(labelled))
    outcome = run_cases(take, [case for case in given if case not in labelled], title="Importing")
    project.save()
    return outcome.failed


def _first_batch(project: Project, count: int) -> list[str]:
    if project.round:
        return []  # the model makes the drafts by now
    return cohort_of(project).representatives(project.waiting(), count - len(project.batch()))


def _hand_out_drafts(project: Project, cases: Sequence[str], *, dark: bool, device: str) -> Outcome[Path]:
    is_under_way = bool(project.labelled() or project.batch())  # until then, a wrong --dark can be taken back
    project.state.dark = dark or (project.state.dark and is_under_way)
    project.save()
    if not cases:
        return Outcome()
    from vesselseg.annotation.drafting import load_drafter

    return hand_out(project, cases, load_drafter(project, project.drafted_by, device).draft)
