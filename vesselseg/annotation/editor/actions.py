"""What the page asks for, and the step that each request makes."""

from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from vesselseg.analysis.sparse.arrays import nearest, quick_tree
from vesselseg.annotation.editor.branches import branch_beyond, piece_at
from vesselseg.annotation.editor.brush import box_around, stroke
from vesselseg.annotation.editor.history import Step
from vesselseg.annotation.editor.threshold import move_threshold
from vesselseg.annotation.editor.tracing import trace_vessel
from vesselseg.annotation.editor.volume import Point, Volume
from vesselseg.errors import InputError

LARGEST_BRUSH = 20  # its radius, in the finest voxels
DRAWING_TOOLS = ("trace", "brush", "classify_branch", "classify_piece", "threshold")

_POINTS_NEEDED = {"trace": 2, "threshold": 0, "undo": 0, "redo": 0}


class Action(BaseModel):
    """One use of a tool. Points are (z, y, x) voxels of the volume.

    Attributes
    ----------
    tool : str
    points : list of (z, y, x)
        One click, the two ends for "trace", or a stroke. "threshold" takes none for the whole scan.
    value : int
        The class to draw. A traced vessel that starts or ends on the mask takes the class there.
    radius_mm : float
        Of the brush, or from the middle to the side of the box for "threshold" and "check".
    axis : int, optional
        Keeps a stroke within its slice across this axis.
    amount : float
        Of the threshold, from -1 for less vessel to 1 for more.
    amend : bool
        Replace the last step if that was a threshold too, as while the slider is dragged.
    """

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    tool: Literal[
        "remove_piece",
        "remove_small_pieces",
        "remove_branch",
        "trace",
        "brush",
        "erase",
        "classify_branch",
        "classify_piece",
        "threshold",
        "check",
        "undo",
        "redo",
    ]
    points: list[Point] = Field([], max_length=5000)
    value: int = 1
    radius_mm: float = Field(0, ge=0)
    axis: Literal[0, 1, 2] | None = None
    amount: float = Field(0, ge=-1, le=1)
    amend: bool = False

    def check(self, volume: Volume) -> None:
        if len(self.points) < (needed := _POINTS_NEEDED.get(self.tool, 1)):
            raise InputError(f"The tool {self.tool} takes {needed} or more points.")
        for point in self.points:
            if not all(0 <= index < size for index, size in zip(point, volume.shape, strict=True)):
                raise InputError(f"{point} lies outside the scan, which has {volume.shape} voxels.")
        if self.tool in ("brush", "erase") and self.radius_mm > 1.001 * LARGEST_BRUSH * min(volume.spacing):
            raise InputError(f"The brush's radius is at most {LARGEST_BRUSH} voxels.")


def plan_step(
    volume: Volume, action: Action, corrected: np.ndarray | None = None
) -> tuple[Step, float | None]:
    """The step that an action would make, and a threshold's level. A threshold spares `corrected` keys."""
    tool, points, value, level = action.tool, action.points, action.value, None
    if tool == "check":
        return Step(tool, box=box_around(volume, points[0], action.radius_mm)), None
    if tool == "threshold":
        box = box_around(volume, points[0], action.radius_mm) if points else None
        keys, level = move_threshold(volume, action.amount, box=box, kept=corrected)
        values = _nearest_classes(volume, keys, value) if action.amount > 0 else np.zeros(len(keys), int)
    else:
        if tool == "trace":
            keys = volume.free(trace_vessel(volume, points[0], points[1]))
            ends = [int(volume.mask[point]) for point in points[:2]]
            value = next((end for end in ends if end not in (0, volume.ignore)), value)
        elif tool in ("brush", "erase"):
            keys = stroke(volume, points, action.radius_mm, axis=action.axis)
            keys = volume.allowed(keys) if tool == "brush" else keys
        elif tool.endswith("branch"):
            keys = branch_beyond(volume, points[0])
        else:
            keys = piece_at(volume, points[0], and_smaller=tool == "remove_small_pieces")
        values = np.full(len(keys), 0 if tool.startswith(("remove", "erase")) else value)
    before = volume.mask.take(keys)
    changed = before != values
    return Step(tool, keys[changed], before[changed], values[changed].astype(before.dtype)), level


def _nearest_classes(volume: Volume, keys: np.ndarray, otherwise: int) -> np.ndarray:
    """A vessel that grows keeps its class."""
    vessels = volume.vessel_keys()
    classes = volume.mask.take(vessels)
    if not len(keys) or not len(vessels) or classes.min() == classes.max():
        return np.full(len(keys), classes[0] if len(vessels) else otherwise)
    tree = quick_tree(volume.points_of(vessels) * volume.spacing)
    return classes[nearest(tree, volume.points_of(keys) * volume.spacing)[1]]
