"""An annotation project: a dataset's folder that also holds drafts, models and a state file."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import reduce
from pathlib import Path
from unicodedata import normalize

import numpy as np
from filelock import FileLock, Timeout

from vesselseg.annotation.project.state import State
from vesselseg.classical.regions import Regions
from vesselseg.errors import InputError, unknown_name
from vesselseg.geometry.grid import Grid
from vesselseg.io.classes import Labels
from vesselseg.io.files import PathLike, write_json
from vesselseg.io.formats.nifti import write_nifti
from vesselseg.io.json_files import read_json
from vesselseg.io.labels import read_labels, read_mask
from vesselseg.io.scans import Scan, read_grid, read_scan
from vesselseg.io.stamps import content_digest, digest, file_stamp

STATE_FILE = "project.json"
_PATIENCE_SECONDS = 2
_NAMES_SHOWN = 12


@dataclass(frozen=True)
class Project:
    folder: Path
    state: State
    faults: dict[str, str] = field(default_factory=dict)  # by case, once `check_scans` has looked

    @property
    def labels(self) -> Labels:
        return self.state.setup.labels

    @property
    def round(self) -> int:
        return len(self.state.rounds)

    @property
    def drafted_by(self) -> int:
        """The number of the model that makes the drafts now."""
        return self.drafter_of(self.round)

    def drafter_of(self, round_number: int) -> int:
        chosen = self.state.rounds[round_number - 1].drafted_by if round_number else None
        return round_number if chosen is None else chosen

    @property
    def work(self) -> Path:
        """Holds nothing that cannot be made again."""
        return self.folder / "work"

    def scan(self, case: str) -> Path:
        """Where the scan is, or else where it belongs."""
        record = self.state.cases[case]
        folders = ("imagesTr", "imagesUn") if record.label else ("imagesUn", "imagesTr")
        places = [self.folder / folder / f"{case}_0000{record.ending}" for folder in folders]
        return next(filter(Path.exists, places), places[0])

    def profile(self, case: str) -> Path:
        return self.folder / ".profiles" / f"{case}.json"

    def label(self, case: str) -> Path:
        return self.folder / "labelsTr" / f"{case}.nii.gz"

    def own_mask(self, case: str) -> Path:
        return self.folder / "masks" / f"{case}.nii.gz"

    def brain_mask(self, case: str) -> Path:
        return self.folder / "brain_masks" / f"{case}.nii.gz"

    def case_folder(self, case: str) -> Path:
        """The folder in which a person corrects the case. No command writes to it once it exists."""
        return self.folder / "to_correct" / case

    def history(self, case: str) -> Path:
        return self.folder / "history" / case

    def draft(self, case: str) -> Path:
        return self.history(case) / "draft.nii.gz"

    def probabilities(self, case: str) -> Path:
        """Those behind the draft, for the editor. Release 0.2.0 kept none."""
        return self.history(case) / "probabilities.nii.gz"

    def model(self, number: int) -> Path:
        return self.folder / "models" / f"round_{number}.safetensors"

    @property
    def predictions(self) -> Path:
        """The masks that this round's best model has made so far. A new round empties it."""
        return self.work / "predictions"

    def prediction(self, case: str, ending: str = ".nii.gz") -> Path:
        """Its name changes with the scan and with the masks that confine it."""
        stamp = file_stamp([self.scan(case), self.own_mask(case), self.brain_mask(case)])
        return self.predictions / f"{case}_{stamp}{ending}"

    def predicted_probabilities(self, case: str) -> Path:
        return self.predictions / "probabilities" / self.prediction(case).name

    def grid(self, case: str) -> Grid:
        return read_grid(self.scan(case))

    def read(self, path: Path, grid: Grid) -> np.ndarray:
        """One of the project's own label maps."""
        return read_labels(path, labels=self.labels, onto=grid).voxels

    def labelled(self) -> list[str]:
        return [case for case, record in self.state.cases.items() if record.label]

    def trainable(self) -> list[str]:
        """The labelled cases whose scan and label are there."""
        return [case for case in self.labelled() if case not in self.faults and self.label(case).exists()]

    def is_taken(self, case: str) -> bool:
        """Whether it is labelled or with a person. Deleting a case's folder gives the case back."""
        return bool(self.state.cases[case].label) or self.case_folder(case).exists()

    def waiting(self) -> list[str]:
        """The cases that may be handed out."""
        return [case for case in self.in_scope() if not self.is_taken(case)]

    def batch(self) -> list[str]:
        """The cases that were handed out in this round."""
        handouts = {case: self.state.cases[case].handout for case in self.in_scope() if self.is_taken(case)}
        return [case for case, handout in handouts.items() if handout and handout.round == self.round]

    def in_scope(self) -> list[str]:
        """The sound cases of the chosen cluster, or of all."""
        chosen = [case for case, one in self.state.cases.items() if self.state.cluster in (None, one.cluster)]
        return [case for case in chosen if case not in self.faults]

    def confine(self, cluster: int | str | None) -> None:
        """Hand out from one cluster from now on, or from "all". None changes nothing."""
        if cluster is not None:
            choices = [*map(str, sorted({record.cluster for record in self.state.cases.values()})), "all"]
            if str(cluster) not in choices:
                raise InputError(f"There is no cluster {cluster}. Choices: {', '.join(choices)}.")
            self.state.cluster = None if cluster == "all" else int(cluster)

    def named(self, cases: str | Iterable[str]) -> list[str]:
        """The given cases, each once. The path of a case's folder also names it."""
        names = [normalize("NFC", Path(one).name) for one in ([cases] if isinstance(cases, str) else cases)]
        for name in names:
            if name not in self.state.cases:
                raise unknown_name("case", name, get_close_matches(name, self.state.cases, _NAMES_SHOWN, 0))
        return list(dict.fromkeys(names))

    def region(self, case: str, scan: Scan | None = None) -> np.ndarray | None:
        """Where vessels are wanted, or None for everywhere. Give the `scan` if it is at hand."""
        setup, masks = self.state.setup, []
        if setup.own_masks:
            masks.append(read_mask(self.own_mask(case), self.grid(case)))
        if setup.brain_mask:
            masks.append(self._brain_region(case, scan))
        return reduce(np.logical_and, masks) if masks else None

    def _brain_region(self, case: str, scan: Scan | None) -> np.ndarray:
        """The brain mask is made when it is first needed."""
        path = self.brain_mask(case)
        if path.exists():
            return read_mask(path, self.grid(case))
        scan = scan or read_scan(self.scan(case))
        mask = np.asarray(Regions(brain_mask=self.state.setup.brain_mask).of(case, scan))
        write_nifti(path, mask, scan.grid)
        return mask

    def label_digests(self) -> dict[str, str]:
        return {case: content_digest(self.label(case)) for case in self.trainable()}

    def model_is_current(self) -> bool:
        """Whether there is a model, and it has learnt from the labels as they are now."""
        return bool(self.round) and self.state.rounds[-1].labels == self.label_digests()

    def final_key(self, case: str) -> str:
        """Changes with the model and the label that the case's final mask is made from."""
        label = self.state.cases[case].label
        if label is None:
            return digest(self.round)
        return digest(self.round if label.checked_share < 1 else None, content_digest(self.label(case)))

    def description(self) -> dict[str, object]:
        """The content of dataset.json."""
        return {
            "channel_names": {"0": self.state.setup.modality},
            "labels": self.labels.names,
            "numTraining": len(self.labelled()),
            "file_ending": ".nii.gz",
        }

    def save(self) -> None:
        """Call only under `locked`."""
        write_json(self.folder / STATE_FILE, self.state.model_dump())
        write_json(self.folder / "dataset.json", self.description())


def read_project(folder: PathLike, *, may_be_empty: bool = False) -> Project:
    path = Path(folder, STATE_FILE)
    if not path.is_file():
        raise InputError(
            f"{Path(folder)} is not an annotation project. Make one with `vesselseg annotate start`."
        )
    state = read_json(path, State)
    if not (state.cases or may_be_empty):
        raise InputError(f"{Path(folder)} holds no scan yet. Add some with `vesselseg annotate start`.")
    return Project(Path(folder), state)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """One command at a time. The system frees the lock when its process dies."""
    try:
        held = FileLock(folder / ".lock").acquire(timeout=_PATIENCE_SECONDS)
    except Timeout:
        raise InputError(f"Another command is working on {folder}. Try again when it has ended.") from None
    with held:
        yield


@contextmanager
def open_project(folder: PathLike) -> Iterator[Project]:
    """The project, for a command that changes it."""
    with locked(read_project(folder).folder):
        yield read_project(folder)
