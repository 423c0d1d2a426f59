"""What the pictures of one case show: the scan, and coloured overlays on the few voxels that are marked."""

import colorsys
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vesselseg.analysis.sparse.voxels import nonzero_points
from vesselseg.datasets.label_checks import measure_fit
from vesselseg.errors import InputError
from vesselseg.geometry.grid import Grid
from vesselseg.geometry.orientation import ZYX, nearest_layout
from vesselseg.io.classes import Labels
from vesselseg.io.modality import guess_modality
from vesselseg.io.scans import Scan

Window = tuple[float, float]  # the values shown as black and as white


class Key(NamedTuple):
    name: str
    colour: str


# Blue against orange, and steps in lightness, survive all common kinds of colour blindness.
MISSED, FALSE_FIND, WRONG_CLASS, FOUND, NOT_SCORED = range(1, 6)
VERDICTS = {
    MISSED: Key("Missed", "#2f9bff"),
    FALSE_FIND: Key("False find", "#f57600"),
    WRONG_CLASS: Key("Wrong class", "#fff04d"),
    FOUND: Key("Found", "#ffffff"),
    NOT_SCORED: Key("Not scored", "#6b5b95"),
}
_CLASS_COLOURS = ("#ff6b5e", "#56b4e9", "#f0e442", "#00b386", "#b48cff", "#ffc2d4")
_GOLDEN_TURN = 0.381966
_MOST_CODES = 253  # as many as the viewer can colour
_DARK_CONTRAST = -0.5  # sound labels of dark vessels have −0.7 to −1, and a mask that fits nothing about 0


@dataclass(frozen=True, eq=False)
class Overlay:
    """A code (N,) for each point of a scene, 0 for none, and the key to each code that occurs."""

    name: str
    codes: np.ndarray
    legend: dict[int, Key]

    def commonest(self, owners: np.ndarray, count: int) -> np.ndarray:
        """The commonest code (count,) in each group of points. `owners` (N,) gives each point's group."""
        winners, most = np.zeros(count, np.uint8), np.zeros(count, int)
        for code in sorted(self.legend):
            votes = np.bincount(owners[self.codes == code], minlength=count)
            winners[votes > most] = code
            most = np.maximum(most, votes)
        return winners


@dataclass(frozen=True, eq=False)
class Scene:
    """The axes of `grid`, `scan` and `points` (N, 3) run towards superior, anterior and right."""

    grid: Grid
    scan: np.ndarray | None
    points: np.ndarray
    overlays: list[Overlay]  # the mask, and then the errors if there is a reference
    is_ct: bool
    is_dark: bool  # whether the vessels are darker than their surroundings
    window: Window | None  # the user's own

    @property
    def tilt(self) -> float:
        """The largest angle, in degrees, between an axis of the grid and the patient's."""
        cosines = (self.grid.affine[:3, :3] / self.grid.spacing * ZYX).sum(axis=0)
        return math.degrees(math.acos(min(cosines.min(), 1)))


def make_scene(
    grid: Grid,
    scan: np.ndarray | None,
    mask: np.ndarray,
    reference: np.ndarray | None = None,
    *,
    labels: Labels | None = None,
    window: Window | None = None,
) -> Scene:
    """The scene of arrays (i, j, k) that lie on `grid`."""
    layout = nearest_layout(grid.affine)
    upright = Grid(layout.reorder(grid.shape), layout.apply_to_affine(grid.affine, grid.shape))
    ignore = labels.ignore if labels else None
    marked = is_vessel(mask, ignore)
    if reference is not None:
        marked |= is_vessel(reference, ignore)
    points = nonzero_points(layout.apply(marked))
    predicted = layout.apply(mask)[tuple(points.T)]
    predicted *= is_vessel(predicted, ignore)
    overlays = [_classes(predicted, labels)]
    if reference is not None:
        overlays.append(_errors(predicted, layout.apply(reference)[tuple(points.T)], ignore))
    if scan is None:
        return Scene(upright, None, points, overlays, False, False, window)
    is_dark = (measure_fit([Scan(scan, grid)], marked.view(np.uint8)).contrast or 0) < _DARK_CONTRAST
    return Scene(upright, layout.apply(scan), points, overlays, guess_modality(scan) == "CT", is_dark, window)


def is_vessel(classes: np.ndarray, ignore: int | None) -> np.ndarray:
    return classes != 0 if ignore is None else (classes != 0) & (classes != ignore)


def class_name(value: int, labels: Labels | None) -> str:
    names = {number: name for name, number in labels.foreground.items()} if labels else {}
    return names.get(value, f"Class {value}")


def check_window(window: Window | None) -> None:
    if window is not None and not -math.inf < window[0] < window[1] < math.inf:
        raise InputError(f"A window is a low value and then a higher one, such as -100 700, not {window}.")


def to_grey(values: np.ndarray, window: Window) -> np.ndarray:
    """`values` as uint8, from black to white across the window."""
    low, high = window
    grey = (values.astype(np.float32) - np.float32(low)) * np.float32(255 / ((high - low) or 1))
    return np.rint(grey.clip(0, 255, out=grey), out=grey).astype(np.uint8)


def _classes(predicted: np.ndarray, labels: Labels | None) -> Overlay:
    values = np.flatnonzero(np.bincount(predicted, minlength=1)[1:]) + 1
    codes = np.zeros(values.max(initial=0) + 1, np.uint8)
    codes[values] = np.arange(len(values)) % _MOST_CODES + 1
    if values.tolist() == [1] and not labels:
        return Overlay("Mask", codes[predicted], {1: Key("Vessel", class_colour(1))})
    legend = {
        code: Key(class_name(value, labels), class_colour(value))
        for code, value in enumerate(values[:_MOST_CODES].tolist(), 1)
    }
    return Overlay("Mask", codes[predicted], legend)


def class_colour(value: int) -> str:
    """By the class's number, so that it has one colour in all cases."""
    if value <= len(_CLASS_COLOURS):
        return _CLASS_COLOURS[value - 1]
    shares = colorsys.hls_to_rgb(value * _GOLDEN_TURN % 1, 0.5 + 0.12 * (value % 3), 0.85)
    return "#" + bytes(round(255 * share) for share in shares).hex()


def _errors(predicted: np.ndarray, true: np.ndarray, ignore: int | None) -> Overlay:
    codes = np.select(
        [true == ignore, predicted == true, predicted == 0, true == 0],
        [NOT_SCORED, FOUND, MISSED, FALSE_FIND],
        WRONG_CLASS,
    ).astype(np.uint8)
    shown = dict.fromkeys([FOUND, MISSED, FALSE_FIND, *np.flatnonzero(np.bincount(codes)).tolist()])
    return Overlay("Errors", codes, {code: VERDICTS[code] for code in shown})
