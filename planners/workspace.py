"""The folder that holds all that is made from one dataset."""

from pathlib import Path


class Workspace:
    """Where one dataset's plan, cache and runs are kept."""

    def __init__(self, workdir: Path, dataset_name: str) -> None:
        self.folder = workdir / dataset_name
        self.fingerprint = self.folder / "fingerprint.json"
        self.plan = self.folder / "plans.json"
        self.splits = self.folder / "splits_final.json"
        self.cache = self.folder / "cache"

    def cached(self, case: str) -> Path:
        return self.cache / f"{case}.npz"
