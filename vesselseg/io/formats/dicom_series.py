"""Choosing the one series among DICOM frames, and placing its slices on a grid."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import median_low

import numpy as np

from vesselseg.errors import InputError, listed
from vesselseg.geometry.grid import Grid
from vesselseg.io.formats.dicom_frames import Frame
from vesselseg.io.formats.headers import LPS_TO_RAS, NOT_GREY, TOLERANCE, make_grid

_MOST_SCOUT_SLICES = 3
_ROUNDINGS = (0.1, 0.01)  # mm, to which scanners and archives round positions


@dataclass(frozen=True)
class Series:
    frames: list[Frame]  # in the order of the slices
    grid: Grid
    left_out: int  # frames


def main_series(frames: list[Frame], source: Path) -> Series:
    """The one stack of like slices that is more than a scout, a projection or a screenshot."""
    stacks = _stacks(frames)
    large = [stack for stack in stacks if len(stack) > _MOST_SCOUT_SLICES and stack[0].file.is_grey]
    placed = [stack for stack in large if stack[0].position is not None]
    volumes = [stack for stack in placed if not stack[0].is_accessory] or placed or large or stacks
    if len(volumes) > 1:
        raise InputError(_several(volumes, source))
    stack = volumes[0]
    _check_usable(stack)
    axes = _pixel_axes(stack[0])
    normal = np.cross(*axes) / np.linalg.norm(np.cross(*axes))
    positions = np.array([frame.position for frame in stack])
    order = np.argsort(positions @ normal, kind="stable")
    pixel = float(np.linalg.norm(axes, axis=1).min())
    unit = "slice" if len({frame.file for frame in stack}) > 1 else "frame"
    origin, step = _even_steps(positions[order], normal, pixel, stack[0].stated_step, unit)
    affine = np.vstack([np.column_stack([*axes, step, origin]), [0, 0, 0, 1]])
    grid = make_grid((*stack[0].file.shape, len(stack)), LPS_TO_RAS @ affine)
    return Series([stack[index] for index in order], grid, len(frames) - len(stack))


def _stacks(frames: list[Frame]) -> list[list[Frame]]:
    """Frames of one series and kind, with the same size, pixel spacing and direction."""
    by_kind: dict[tuple, list[tuple[np.ndarray, list[Frame]]]] = defaultdict(list)
    for frame in frames:
        file, axes = frame.file, _pixel_axes(frame)
        stacks = by_kind[file.series, file.shape, file.is_grey, frame.is_accessory, frame.position is None]
        most = TOLERANCE * np.linalg.norm(axes, axis=1).min()
        for known, stack in stacks:
            if (np.abs(axes - known).T @ file.shape).max() <= most:
                stack.append(frame)
                break
        else:
            stacks.append((axes, [frame]))
    return [stack for stacks in by_kind.values() for _, stack in stacks]


def _pixel_axes(frame: Frame) -> np.ndarray:
    """The steps (2, 3) in mm to the next column and the next row, or zeros if they are not known."""
    if frame.directions is None or frame.pixel_size is None:
        return np.zeros((2, 3))
    lengths = np.linalg.norm(frame.directions, axis=1)
    return frame.directions * (frame.pixel_size / np.where(lengths, lengths, 1))[:, None]


def _several(stacks: list[list[Frame]], source: Path) -> str:
    found = ", ".join(f"number {stack[0].file.series_number} ({len(stack)} slices)" for stack in stacks[:12])
    paths = [{frame.file.path for frame in stack} for stack in stacks]
    places = {next(iter(files)) if len(files) == 1 else next(iter(files)).parent for files in paths}
    cure = "Put each in a folder of its own."
    if len(places) == len(stacks) and source not in places:
        cure = f"Give the one to be read: {listed(place.relative_to(source).as_posix() for place in places)}."
    return f"It holds {len(stacks)} DICOM series: {found}. {cure}"


def _check_usable(stack: list[Frame]) -> None:
    first = stack[0]
    if not first.file.is_grey:
        raise InputError(NOT_GREY)
    if len(stack) == 1:
        raise InputError("This is a single DICOM slice. Give the folder that holds the whole series.")
    if first.position is None and first.file.is_film:
        raise InputError(_film(len(stack)))
    lacking = {
        "ImagePositionPatient": first.position is None,
        "PixelSpacing": first.pixel_size is None,
        "ImageOrientationPatient": not np.cross(*_pixel_axes(first)).any(),
    }
    if keyword := next((keyword for keyword, is_lacking in lacking.items() if is_lacking), None):
        raise InputError(
            f"{keyword} is empty or missing, so the slices cannot be placed. Export the original 3D series."
        )


def _film(count: int) -> str:
    return f"This is a 2D film of {count} time points, not a volume. Give a 3D series."


def _even_steps(
    positions: np.ndarray, normal: np.ndarray, pixel: float, stated: float | None, unit: str
) -> tuple[np.ndarray, np.ndarray]:
    """The first slice's position and the step to the next, if sorted `positions` (n, 3) lie evenly."""
    steps, counts = np.diff(positions @ normal), np.arange(len(positions))
    _check_no_repeats(steps < 0.01 * pixel)
    usual = median_low(steps)
    rounding = next((one for one in _ROUNDINGS if np.abs((positions / one + 0.5) % 1 - 0.5).max() < 1e-3), 0)
    fitted, origin = np.polyfit(counts, positions, 1)
    strays = np.abs(positions - origin - np.outer(counts, fitted)).max()
    if steps.max() < 1.75 * usual and strays <= max(TOLERANCE * max(steps.min(), pixel), 0.75 * rounding):
        if stated and strays > 1e-6:  # the header's own step is more exact, if rounding explains the rest
            starts = positions - np.outer(counts, stated * normal)
            if np.ptp(starts, axis=0).max() <= rounding + 1e-6:
                return (starts.min(axis=0) + starts.max(axis=0)) / 2, stated * normal
        if rounding and strays > 1e-6:
            return origin, fitted
        return positions[0], (positions[-1] - positions[0]) / counts[-1]
    multiples = steps / steps[(usual / 1.75 < steps) & (steps < 1.75 * usual)].mean()
    are_whole = np.abs(multiples - multiples.round()).max() < 0.25 and multiples.min() > 0.5
    missing = int((multiples.round() - 1).sum()) if are_whole else 0
    cause = {0: "The slices are unevenly spaced", 1: f"1 {unit} is missing"}.get(missing)
    raise InputError(
        f"{cause or f'{missing} {unit}s are missing'}: steps go from {steps.min():.4g} to {steps.max():.4g} "
        f"mm, the widest after slice {steps.round(4).argmax() + 1} of {len(positions)}. Export the whole "
        "series again, or resample it with dcm2niix."
    )


def _check_no_repeats(is_repeat: np.ndarray) -> None:
    if not is_repeat.any():
        return
    repeats = np.bincount(np.cumsum([0, *~is_repeat]))
    if len(repeats) == 1:
        raise InputError(_film(repeats[0]))
    cause = (
        f"{is_repeat.sum()} slices lie where another does: the series holds several phases, echoes or copies"
    )
    if repeats.min() == repeats.max():
        cause = f"The series holds {repeats[0]} phases of {len(repeats)} slices (or echoes, or copies)"
    raise InputError(f"{cause}. Export one of them, or split them with dcm2niix.")
