"""The folder that holds all that is made from one dataset."""

from pathlib import Path


class Workspace:
    """Where one dataset's plan, cache and runs are kept."""

    def __init__(self, workdir: Path, dataset_name: str) -> None:
        self.folder = workdir / dataset_name
        self.fingerprint = self.folder / "fingerprint.json"
        self.plan = self.folder / "plans.json"
        self.splits = self.folder / "splits_final.json"
        self.owner = self.folder / "dataset_path.json"
        self.label_fits = self.folder / "label_fits.json"
        self.cache = self.folder / "cache"

    def cached(self, case: str, key: str) -> Path:
        """The case's cache file, if that has this key."""
        spare = self._spare(case, key)
        return spare if spare.exists() else self.cache / f"{case}.npz"

    def vacate(self, case: str, key: str) -> Path:
        """Remove the case's outdated cache file, and give the path for the new one."""
        try:
            (path := self.cached(case, key)).unlink(missing_ok=True)
        except PermissionError:  # Windows keeps a file for as long as any training has it mapped
            return self._spare(case, key)
        return path

    def _spare(self, case: str, key: str) -> Path:
        return self.cache / key / f"{case}.npz"
