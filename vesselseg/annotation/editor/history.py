"""The record of a case's edits. Each is one small file, written before it is shown and never changed.

The mask's own file takes longer to write, and so follows a moment later. `saved.json` says, by that file's
digest, how many entries it holds; the others are replayed when the case is opened again.
"""

import json
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from vesselseg.annotation.editor.brush import Corners
from vesselseg.errors import InputError
from vesselseg.io.files import atomic_path, write_json

# A restart marks that another program saved the mask, and a reset that its file was deleted.
Kind = Literal["do", "undo", "redo", "restart", "reset"]


def _no_voxels() -> np.ndarray:
    return np.zeros(0, np.uint8)


@dataclass(frozen=True, eq=False)
class Step:
    """One action: the class numbers (N,) before and after it at `keys` (N,), or a box that was checked."""

    tool: str
    keys: np.ndarray = field(default_factory=_no_voxels)
    before: np.ndarray = field(default_factory=_no_voxels)
    after: np.ndarray = field(default_factory=_no_voxels)
    box: Corners | None = None

    def reversed(self) -> Step:
        return Step(self.tool, self.keys, self.after, self.before, self.box)


class History:
    """The steps that are `done` and `undone`, the last on top, and the `changes` that each entry made."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.done: list[Step] = []
        self.undone: list[Step] = []
        self.changes: list[Step] = []
        self._earlier_boxes: list[Corners] = []
        try:
            while (path := self._entry(self.revision)).exists():
                self._note(*_read_entry(path))
            path = self._record
            self.saved: dict[str, int] = json.loads(path.read_bytes()) if path.exists() else {}
        except ValueError, KeyError, IndexError, EOFError, zipfile.BadZipFile:
            raise InputError(
                f"{path} is damaged. Delete {folder}: the saved mask stays, and only undo is lost."
            ) from None

    @property
    def revision(self) -> int:
        """The number of entries, which grows with every action, undo and redo."""
        return len(self.changes)

    @property
    def boxes(self) -> list[Corners]:
        return self._earlier_boxes + [step.box for step in self.done if step.box]

    def append(self, kind: Kind, step: Step | None = None) -> Step:
        """Store an entry, and give the change that it makes. Only "do" takes a step."""
        step = step or Step(kind)
        about = json.dumps({"kind": kind, "tool": step.tool, "box": step.box})
        strides = np.diff(step.keys.astype(np.int32), prepend=np.int32(0))  # they pack better than keys
        with atomic_path(self._entry(self.revision)) as partial:
            np.savez_compressed(partial, about=about, strides=strides, before=step.before, after=step.after)
        self._note(kind, step)
        return self.changes[-1]

    def note_saved(self, revisions: dict[str, int]) -> None:
        """Give the file that is there and the one about to replace it, so that either may outlast a crash."""
        write_json(self._record, revisions)
        self.saved = revisions

    def _note(self, kind: Kind, step: Step) -> None:
        if kind == "do":
            self.done.append(step)
            self.undone.clear()
        elif kind == "undo":
            self.undone.append(self.done.pop())
            step = self.undone[-1].reversed()
        elif kind == "redo":
            self.done.append(step := self.undone.pop())
        else:
            self._earlier_boxes, self.done, self.undone = self.boxes if kind == "restart" else [], [], []
        self.changes.append(step)

    @property
    def _record(self) -> Path:
        return self.folder / "saved.json"

    def _entry(self, number: int) -> Path:
        return self.folder / f"{number:06d}.npz"


def _read_entry(path: Path) -> tuple[Kind, Step]:
    with np.load(path) as entry:
        about = json.loads(str(entry["about"]))
        box = about["box"] and tuple(map(tuple, about["box"]))
        return about["kind"], Step(
            about["tool"], entry["strides"].cumsum(), entry["before"], entry["after"], box
        )
