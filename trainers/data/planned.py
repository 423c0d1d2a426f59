"""Opening a dataset that was planned, and checking that its cache is still true."""

from dataclasses import dataclass

from vesselseg.datasets.dataset import Dataset, find_dataset, load_dataset
from vesselseg.datasets.layout import Layout
from vesselseg.datasets.splits import Splits
from vesselseg.errors import InputError, listed
from vesselseg.io.files import PathLike
from vesselseg.io.json_files import read_json
from vesselseg.planners.fingerprint import Fingerprint
from vesselseg.planners.plan import Plan
from vesselseg.planners.stored import checked_splits
from vesselseg.planners.workspace import Workspace
from vesselseg.preprocessing.cache import current_info, entry_key
from vesselseg.preprocessing.survey import case_source
from vesselseg.preprocessing.workspaces import find_workspace
from vesselseg.trainers.data.cases import CaseStore


@dataclass(frozen=True)
class PlannedDataset:
    raw: Dataset
    workspace: Workspace
    fingerprint: Fingerprint
    plan: Plan
    splits: Splits
    store: CaseStore

    def fold(self, fold: int | str) -> tuple[list[str], list[str]]:
        """The names of a fold's training and validation cases."""
        if fold == "all":
            return self.fingerprint.labelled(), []
        numbers = [str(number) for number in range(len(self.splits))]
        if str(fold) not in numbers:
            raise InputError(f"There is no fold {fold}. Choices: {', '.join(numbers)}, all.")
        return self.splits[int(fold)]["train"], self.splits[int(fold)]["val"]


def open_planned(dataset: PathLike | int, workdir: PathLike) -> PlannedDataset:
    folder = find_dataset(dataset)
    workspace = find_workspace(folder, workdir)
    cure = "Run `vesselseg plan-and-preprocess` on it, with the same --workdir."
    if not (workspace.plan.exists() and workspace.fingerprint.exists()):
        raise InputError(f"{folder} has no plan in {workspace.folder}. {cure}")
    plan, fingerprint = read_json(workspace.plan, Plan), read_json(workspace.fingerprint, Fingerprint)
    modality = None if (folder / "dataset.json").exists() else ",".join(fingerprint.channels)
    raw = load_dataset(folder, modality=modality, layout=Layout.stored_in(workspace.folder))
    keys = {name: entry_key(case, plan) for name, case in fingerprint.cases.items()}
    changed = (raw.cases.keys() ^ keys.keys()) or {
        name
        for name, case in fingerprint.cases.items()
        if case.source.content != case_source(raw, name, case).content
        or not current_info(workspace.cached(name, keys[name]), keys[name])
    }
    if changed or (plan.channels, plan.labels) != (raw.channels, raw.labels):
        what = f"for {listed(changed)}" if changed else "in its channels or labels"
        raise InputError(f"{folder} or its plan no longer matches the cache, {what}. {cure}")
    splits = checked_splits(workspace, fingerprint.labelled())
    return PlannedDataset(raw, workspace, fingerprint, plan, splits, CaseStore(workspace, keys))
