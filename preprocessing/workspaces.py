"""Finding a dataset's own work folder, although other datasets may have the same name."""

import glob
import logging
import os
from dataclasses import replace
from itertools import count
from pathlib import Path

from vesselseg.datasets.dataset import Dataset, load_dataset
from vesselseg.datasets.layout import Layout
from vesselseg.errors import InputError
from vesselseg.io.files import PathLike, write_json
from vesselseg.io.json_files import read_json
from vesselseg.planners.workspace import Workspace
from vesselseg.preprocessing.survey import case_source, stored_fingerprint, survey_case

logger = logging.getLogger(__name__)


def find_workspace(folder: Path, workdir: PathLike, dataset: Dataset | None = None) -> Workspace:
    """`<workdir>/<name>`, or `<name>_2` and so on if that is another dataset's. It need not exist yet.

    A dataset keeps its work folder when it is moved, and shares it with an exact copy. Give the `dataset` in
    `folder` if it is loaded already.
    """
    root, name = Path(workdir), folder.name
    taken = [name] * (root / name).is_dir()
    others = (path.name for path in root.glob(f"{glob.escape(name)}_*"))
    taken += sorted(other for other in others if other.removeprefix(f"{name}_").isdecimal())
    owners = {workspace: _owners(workspace) for workspace in (Workspace(root, one) for one in taken)}
    for workspace, paths in owners.items():
        if folder.resolve() in paths:
            return workspace
    for workspace, paths in owners.items():
        is_copy = any(path.is_dir() for path in paths)
        if (paths or workspace.folder.name == name) and _was_made_from(workspace, folder, dataset, is_copy):
            return workspace
    names = (f"{name}_{number}" if number > 1 else name for number in count(1))
    return Workspace(root, next(free for free in names if free not in taken))


def claim_workspace(workspace: Workspace, folder: Path) -> None:
    """Record whose work folder it is, unless that is known."""
    if workspace.folder.name != folder.name:
        taken = workspace.folder.with_name(folder.name)
        logger.warning(
            "%s is another dataset's, so the work on %s is in %s.", taken, folder, workspace.folder
        )
    if not any(path.is_dir() for path in _owners(workspace)):
        paths = [folder.resolve()]
        if paths[0].drive == workspace.folder.resolve().drive:  # for when the two are moved together
            paths.append(Path(os.path.relpath(paths[0], workspace.folder.resolve())))
        write_json(workspace.owner, [path.as_posix() for path in paths])


def _owners(workspace: Workspace) -> list[Path]:
    try:
        return [(workspace.folder / path).resolve() for path in read_json(workspace.owner, list[str])]
    except InputError:
        return []


def _was_made_from(workspace: Workspace, folder: Path, dataset: Dataset | None, is_copy: bool) -> bool:
    """Judged by content. A copy must have all of the cases, and a moved dataset only some."""
    if not (known := stored_fingerprint(workspace)):
        return not is_copy
    try:
        modality = None if (folder / "dataset.json").exists() else ",".join(known.channels)
        dataset = dataset or load_dataset(
            folder, modality=modality, layout=Layout.stored_in(workspace.folder)
        )
        if is_copy and (dataset.cases.keys(), dataset.labels) != (known.cases.keys(), known.labels):
            return False
        dataset = replace(dataset, labels=known.labels, channels=known.channels)
        shared = {name: case for name, case in known.cases.items() if name in dataset.cases}
        same = (
            case_source(dataset, name, case).content == case.source.content for name, case in shared.items()
        )
        if is_copy:
            return all(same)
        return (
            any(same)
            or any(  # every label may have been corrected since
                survey_case(dataset, name, case.source)[0].voxels_checksum == case.voxels_checksum
                for name, case in list(shared.items())[:1]
            )
        )
    except InputError:
        return False
