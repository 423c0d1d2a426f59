"""nnU-Net's preprocessing, for its models: transpose, crop to what is not zero, normalise, resample."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import cc3d
import numpy as np
from pydantic import BaseModel, Field, FiniteFloat

from vesselseg.geometry.grid import Grid, Shape, Spacing, box_around
from vesselseg.geometry.orientation import Layout, nearest_layout
from vesselseg.geometry.resampling import filter_axis
from vesselseg.io.formats.headers import mm_per_stored_unit
from vesselseg.io.scans import Scan
from vesselseg.preprocessing.prepare import Prepared, check_scale

logger = logging.getLogger(__name__)

Scheme = Literal[
    "ZScoreNormalization",
    "CTNormalization",
    "NoNormalization",
    "RescaleTo01Normalization",
    "RGBTo01Normalization",
]
_SMALLEST_SCALE = 1e-8
_NEGLIGIBLE_WEIGHT = 1e-7  # cutting a spline's tails here keeps its matrix banded


class Intensities(BaseModel):
    """Of one channel's foreground, over the training set."""

    mean: FiniteFloat
    std: FiniteFloat
    percentile_00_5: FiniteFloat
    percentile_99_5: FiniteFloat


class Resampling(BaseModel, extra="forbid"):
    """The keywords of nnU-Net's `resample_data_or_seg_to_shape`, with its defaults."""

    is_seg: Literal[False] = False
    order: Annotated[int, Field(ge=0, le=5)] = 3
    order_z: Annotated[int, Field(ge=0, le=5)] = 0
    force_separate_z: bool | None = False
    separate_z_anisotropy_threshold: float = 3

    def separate_axis(self, source: Spacing, target: Spacing) -> int | None:
        """The axis of thick slices, if there is one: it is resampled last, with `order_z`."""
        for spacing in (source, target):
            thick = max(spacing) / min(spacing) > self.separate_z_anisotropy_threshold
            if thick if self.force_separate_z is None else self.force_separate_z:
                coarsest = np.flatnonzero(np.isclose(spacing, max(spacing), rtol=1e-6, atol=0))
                return int(coarsest[0]) if len(coarsest) == 1 else None
        return None

    def weights(self, old: Shape, new: Shape, separate_axis: int | None) -> list[np.ndarray]:
        orders = [self.order_z if axis == separate_axis else self.order for axis in range(3)]
        return [spline_weights(*axis) for axis in zip(old, new, orders, strict=True)]


@dataclass(frozen=True)
class Normalization:
    scheme: Scheme
    masked: bool
    intensities: Intensities


@dataclass(frozen=True)
class NnUNetPreprocessing:
    reorient: bool  # to RAS; otherwise the network sees the voxels as they are stored
    transpose: Sequence[int]
    spacing: Spacing | None  # after transposing; None leaves every scan on its own grid
    normalization: Sequence[Normalization]
    forth: Resampling
    back: Resampling


def spline_weights(old_size: int, new_size: int, order: int) -> np.ndarray:
    """The (new, old) matrix of a spline through the voxels, with the edge ones repeated outside."""
    if old_size == new_size:
        return np.eye(old_size, dtype=np.float32)
    from scipy.ndimage import map_coordinates

    positions = old_size / new_size * (np.arange(new_size) + 0.5) - 0.5  # rounds as nnU-Net's does
    columns = [map_coordinates(unit, [positions], order=order, mode="nearest") for unit in np.eye(old_size)]
    weights = np.stack(columns, axis=1).astype(np.float32)
    return np.where(np.abs(weights) > _NEGLIGIBLE_WEIGHT, weights, 0)


def _resampled(volume: np.ndarray, weights: Sequence[np.ndarray], separate_axis: int | None) -> np.ndarray:
    """As scikit-image does, overshoot is clipped to the range of the volume, or of each separate slice."""
    together = tuple(axis for axis in range(3) if axis != separate_axis)
    low, high = volume.min(together, keepdims=True), volume.max(together, keepdims=True)
    for axis in sorted(together, key=lambda axis: len(weights[axis]) / volume.shape[axis]):
        if len(weights[axis]) != volume.shape[axis]:
            volume = filter_axis(volume, weights[axis], axis)
    np.clip(volume, low, high, out=volume)
    if separate_axis is None or len(weights[separate_axis]) == volume.shape[separate_axis]:
        return volume
    return filter_axis(volume, weights[separate_axis], separate_axis)


def _with_holes_filled(mask: np.ndarray) -> np.ndarray:
    pieces = cc3d.connected_components(np.pad(~mask, 1, constant_values=True), connectivity=6)
    return pieces[1:-1, 1:-1, 1:-1] != pieces[0, 0, 0]


def _normalized(voxels: np.ndarray, nonzero: np.ndarray, settings: Normalization) -> np.ndarray:
    values = voxels.astype(np.float32, order="C")
    inside: np.ndarray | bool = True
    match settings.scheme:
        case "ZScoreNormalization":
            inside = _with_holes_filled(nonzero) if settings.masked and nonzero.any() else True
            sample = values if inside is True else values[inside]
            offset, scale = sample.mean(), sample.std()
        case "CTNormalization":
            known = settings.intensities
            np.clip(values, known.percentile_00_5, known.percentile_99_5, out=values)
            offset, scale = known.mean, known.std
        case "RescaleTo01Normalization":
            offset, scale = values.min(), np.ptp(values)
        case "RGBTo01Normalization":
            offset, scale = 0, 255
        case "NoNormalization":
            return values
    np.subtract(values, offset, out=values, where=inside)
    values /= max(scale, _SMALLEST_SCALE)
    return values


def _planned_spacing_mm(settings: NnUNetPreprocessing, grid: Grid, name: str) -> Spacing | None:
    """Most of nnU-Net's readers ignore the unit of length, so its plans may be in that of the scan's file."""
    if settings.spacing is None:
        return None
    ratio, unit = np.cbrt(np.prod(grid.spacing) / np.prod(settings.spacing)), mm_per_stored_unit(grid)
    if abs(np.log(ratio / unit)) >= abs(np.log(ratio)):
        return settings.spacing
    logger.info("%s: The model's spacing is taken to be in this file's unit, %g mm.", name, unit)
    return tuple(step * unit for step in settings.spacing)


def prepare_as_nnunet(channels: Sequence[Scan], name: str, settings: NnUNetPreprocessing) -> Prepared:
    """The counterpart of `prepare`. The volume is float32."""
    grid = channels[0].grid
    read = nearest_layout(grid.affine) if settings.reorient else Layout((2, 1, 0))
    transpose = Layout(tuple(settings.transpose))
    layout = Layout(transpose.reorder(read.order), transpose.reorder(read.flips))
    sources = [layout.apply(channel.voxels) for channel in channels]
    nonzero = sources[0] != 0
    for source in sources[1:]:
        nonzero |= source != 0
    box = box_around(nonzero)
    nonzero, spacing = nonzero[box], layout.reorder(grid.spacing)
    old, target = nonzero.shape, _planned_spacing_mm(settings, grid, name) or spacing
    check_scale(old, spacing, target, "the model's plan")
    new = tuple(np.maximum((np.divide(spacing, target) * old).round(), 1).astype(int).tolist())

    separate_axis = settings.forth.separate_axis(spacing, target)
    forth = settings.forth.weights(old, new, separate_axis)
    volumes = [
        _resampled(_normalized(source[box], nonzero, normalization), forth, separate_axis)
        for source, normalization in zip(sources, settings.normalization, strict=True)
    ]
    volume = volumes[0][None] if len(volumes) == 1 else np.stack(volumes)
    back = settings.back.weights(new, old, settings.back.separate_axis(target, spacing))
    return Prepared(name, grid, volume, layout, layout.reorder(grid.shape), spacing, back, box)
