"""One open case: its volume, its history, and the file that follows them."""

import math
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from vesselseg.annotation.editor.actions import DRAWING_TOOLS, Action, plan_step
from vesselseg.annotation.editor.brush import Corners
from vesselseg.annotation.editor.history import History, Kind, Step
from vesselseg.annotation.editor.places import Place, find_places
from vesselseg.annotation.editor.sources import Source
from vesselseg.annotation.editor.volume import Volume
from vesselseg.annotation.project.editor_files import editor_grid
from vesselseg.errors import InputError
from vesselseg.geometry.grid import Grid
from vesselseg.geometry.orientation import nearest_layout
from vesselseg.io.classes import Labels
from vesselseg.io.files import copy_file
from vesselseg.io.formats.headers import LPS_TO_RAS
from vesselseg.io.formats.nifti import write_nifti
from vesselseg.io.formats.registry import split_ending
from vesselseg.io.formats.slicer import write_segmentation
from vesselseg.io.markups import save_markups
from vesselseg.io.stamps import content_digest, file_stamp

_MOST_VOXELS = 2**30  # the browser holds two bytes for each
_MOST_CLASSES = 255


class Session:
    """Only one process at a time can hold a case. `save` may run beside the other methods, on one thread.

    Attributes
    ----------
    volume : Volume
        Its axes run towards superior, anterior and right, and `grid` says where it lies.
    """

    def __init__(self, source: Source, name: str) -> None:
        self.source, self.name = source, name
        folder = source.history_folder(name)
        folder.mkdir(parents=True, exist_ok=True)
        self._held = FileLock(folder / "lock", thread_local=False)
        try:
            self._held.acquire(timeout=0)
        except Timeout:
            raise InputError(f"{name} is open in another vesselseg editor. Close that one first.") from None
        self._editing, self._saving = threading.Lock(), threading.Lock()
        try:
            self._open(folder)
        except BaseException:
            self._held.release()
            raise

    def _open(self, folder: Path) -> None:
        self._stamp = self._stamp_now()  # before reading, so that a later save is noticed
        case, arrays = self.source.read(self.name)
        self.history = History(folder)
        self.case = case = replace(case, labels=_with_classes_of(self.history, case.labels))
        stored = case.grid
        if math.prod(stored.shape) > _MOST_VOXELS or len(case.labels.names) > _MOST_CLASSES:
            raise InputError(f"The editor takes up to {_MOST_VOXELS:,} voxels and {_MOST_CLASSES} classes.")
        self._layout = layout = nearest_layout(stored.affine)
        self.grid = Grid(layout.reorder(stored.shape), layout.apply_to_affine(stored.affine, stored.shape))
        probability, region = (
            None if array is None else np.ascontiguousarray(layout.apply(array))
            for array in (arrays.probability, arrays.region)
        )
        scan = np.ascontiguousarray(layout.apply(arrays.scan))
        mask = layout.apply(arrays.mask).astype(
            np.promote_types(case.labels.dtype, arrays.mask.dtype), order="C"
        )
        self.volume = Volume(
            scan, mask, self.grid.spacing, probability, region, case.labels.ignore, case.modality
        )
        self._ending = split_ending(case.target.name)[1]
        self._digest = content_digest(case.target) if case.target.exists() else ""
        self._catch_up()

    def _catch_up(self) -> None:
        """Replay what a stopped editor had recorded and not yet written into the mask's file."""
        history, version = self.history, self._version(self._digest)
        is_known = version in history.saved
        alike = [
            held
            for other, held in history.saved.items()
            if self._digest and other.endswith(self._version(""))
        ]
        self._saved = history.saved[version] if is_known else max(alike, default=history.revision)
        for step in history.changes[self._saved :]:
            self.volume.mask.put(step.keys, step.after)
        if not is_known:
            if self._digest:  # another program's file may hold more than its voxels
                copy_file(self.case.target, history.folder / f"before_{self._digest}{self._ending}")
            if history.revision:
                self._saved += self._saved == history.revision
                history.append("restart" if self._digest else "reset")
            history.note_saved({version: self._saved})
        self.save()

    def act(self, action: Action) -> tuple[list[Step], float | None]:
        """Record an action and apply it. Gives the changes to the mask in order, and a threshold's level."""
        action.check(self.volume)
        if action.value not in self.case.labels.names.values() and action.tool in DRAWING_TOOLS:
            raise InputError(f"There is no class {action.value}.")
        history = self.history
        if action.tool in ("undo", "redo"):
            if not (history.done if action.tool == "undo" else history.undone):
                raise InputError(f"There is nothing to {action.tool}.")
            return [self._apply(action.tool)], None
        if not len(self.volume.samples[0]):  # the mask was empty, and may tell by now if vessels are dark
            self.volume = replace(self.volume)
        changes = []
        if action.amend and history.done and history.done[-1].tool == action.tool == "threshold":
            changes.append(self._apply("undo"))
        step, level = plan_step(self.volume, action, self.corrected() if action.tool == "threshold" else None)
        if len(step.keys) or step.box or action.tool == "threshold":  # a drag always has a step to amend
            changes.append(self._apply("do", step))
        return changes, level

    def _apply(self, kind: Kind, step: Step | None = None) -> Step:
        with self._editing:
            self.case.unwritten_mark.touch()
            change = self.history.append(kind, step)
            self.volume.mask.put(change.keys, change.after)
        return change

    def corrected(self) -> np.ndarray:
        """The keys of the voxels that were changed by another tool than the threshold."""
        by_hand = [step.keys for step in self.history.done if step.tool != "threshold"]
        return np.concatenate([np.zeros(0, np.intp), *by_hand])

    def places(self) -> list[Place]:
        """Those that are worth checking, less any in a checked box."""
        to_volume = np.linalg.solve(self.grid.affine, self.case.grid.affine)
        uncertain = [
            Place(tuple(np.rint(to_volume @ [*point, 1])[:3].astype(int).tolist()), question)
            for point, question in self.case.uncertain
        ]
        with self._editing:
            volume, boxes = replace(self.volume, mask=self.volume.mask.copy()), self.history.boxes
        return [
            place
            for place in find_places(volume, uncertain)
            if not any(
                np.all((np.array(low) <= place.point) & (np.array(high) >= place.point))
                for low, high in boxes
            )
        ]

    def is_overtaken(self) -> bool:
        """Whether another program has saved or removed the mask since it was read."""
        with self._editing:
            return self._stamp != self._stamp_now()

    def save(self, *, even_unchanged: bool = False) -> None:
        """Bring the mask's file up to date. What another program has saved there is left as it is."""
        with self._saving:
            with self._editing:
                revision, boxes = self.history.revision, self.history.boxes
                mask = self.volume.mask.copy() if even_unchanged or revision != self._saved else None
            if mask is not None and not self.is_overtaken():
                self._write(self._layout.undo(mask), revision, boxes)
            with self._editing:
                if self._saved == self.history.revision:
                    self.case.unwritten_mark.unlink(missing_ok=True)

    def _write(self, mask: np.ndarray, revision: int, boxes: list[Corners]) -> None:
        case = self.case
        self._write_boxes(boxes)
        fresh = self.history.folder / f"next{self._ending}"
        if self._ending.endswith(".nrrd"):
            write_segmentation(fresh, mask, case.target_grid, case.labels)
        else:
            write_nifti(fresh, mask, case.target_grid)
        digest = content_digest(fresh)
        self.history.note_saved({self._version(self._digest): self._saved, self._version(digest): revision})
        with self._editing:
            if self._stamp == self._stamp_now():
                fresh.replace(case.target)
                self._stamp, self._digest, self._saved = self._stamp_now(), digest, revision
        self.history.note_saved({self._version(self._digest): self._saved})

    def _write_boxes(self, boxes: list[Corners]) -> None:
        """As 3D Slicer's ROIs, which `accept` reads."""
        if not boxes:
            self.case.regions_file.unlink(missing_ok=True)
            return
        stored = editor_grid(self.case.grid)
        grid = Grid(self.grid.shape, LPS_TO_RAS @ self._layout.apply_to_affine(stored.affine, stored.shape))
        axes = grid.affine[:3, :3] / grid.spacing
        axes[:, 0] *= np.sign(np.linalg.det(axes))  # a rotation, and no mirror
        rois = [
            {
                "type": "ROI",
                "name": "checked",
                "coordinateSystem": "LPS",
                "locked": True,
                "roiType": "Box",
                "center": grid.to_patient(np.mean(box, axis=0)).tolist(),
                "orientation": axes.ravel().tolist(),
                "size": ((np.ptp(box, axis=0) + 1) * grid.spacing).tolist(),
            }
            for box in boxes
        ]
        save_markups(self.case.regions_file, rois)

    def _version(self, digest: str) -> str:
        """Keys mean the same voxels only in a volume of the same shape."""
        return f"{digest} {self.volume.shape}"

    def accept(self, *, whole: bool = True) -> None:
        """Hand the mask over as it is now. Without `whole`, only the checked regions count."""
        self.save(even_unchanged=True)
        if self.is_overtaken():
            raise InputError(
                "Another program has saved this mask meanwhile. Open the case again, and check it."
            )
        self.source.accept(self.name, self.case, whole=whole)

    def close(self) -> None:
        try:
            self.save()
        finally:
            self._held.release()

    def _stamp_now(self) -> str:
        return file_stamp(self.source.watched(self.name))


def _with_classes_of(history: History, labels: Labels) -> Labels:
    """Undo can bring back a class that the mask no longer holds, and that nothing else declares."""
    used = {
        int(value)
        for step in history.changes
        for part in (step.before, step.after)
        for value in np.unique(part)
    }
    lacking = used - set(labels.names.values())
    return Labels(names=labels.names | {f"Class {value}": value for value in lacking})
