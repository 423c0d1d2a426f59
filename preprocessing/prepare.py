"""Bringing a scan onto a network's grid and scale, and the network's output back."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from vesselseg.errors import InputError
from vesselseg.geometry.grid import Box, Grid, Shape, Spacing
from vesselseg.geometry.orientation import Layout, nearest_layout
from vesselseg.geometry.resampling import (
    fill_from_slabs,
    interpolation_weights,
    linear_weights,
    resample_slabs,
    slabs_of,
    source_positions,
)
from vesselseg.io.scans import Scan
from vesselseg.planners.plan import Levels, PerScan, Preprocessing, Window
from vesselseg.preprocessing.levels import find_levels

# A tenfold unit still counts after the usual spread of spacings, while 5 mm slices pass beside 0.6 mm ones.
_WRONG_ON_ALL_AXES, _WRONG_ON_ONE_AXIS = 8, 9.5
_MOST_VOXELS = 2**32
_FARTHEST_STDS = 50
_RANGE_PERCENTILES, _RANGE = (1, 99.9), (-0.8, 4.2)  # where a standardised angiogram has them
_LEAST_CT_RANGE = 50
_THICK = 1.75


@dataclass(frozen=True)
class Prepared:
    """A scan as a network takes it, and the way back."""

    name: str
    grid: Grid  # of the scan as it is stored
    volume: np.ndarray  # (channels, Z, Y, X)
    layout: Layout  # from the file's axes to (Z, Y, X)
    shape: Shape  # of the scan, in that layout
    spacing: Spacing  # likewise
    back: Sequence[np.ndarray]  # per axis, the weights from `volume` to `box`
    box: Box = (slice(None),) * 3  # the part of the scan that `volume` covers
    doubts: Sequence[str] = ()  # reasons why the scan may not suit the model
    thick_axis: int | None = None  # along which the better half of a scan's voxel decides

    def restore(self, slabs: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """From slabs on the grid of `volume`, slabs on the scan's own voxels within `box`."""
        if self.thick_axis is None:
            return resample_slabs(slabs, self.back)
        # Each maximum of two planes lies between them, so a slice reads the one nearest to its centre.
        back, along = list(self.back), self.back[self.thick_axis]
        places = source_positions(*along.T.shape) + 0.5
        back[self.thick_axis] = interpolation_weights(places, along.shape[1])
        return resample_slabs(_paired_maxima(slabs, self.thick_axis - 3), back)


def _paired_maxima(slabs: Iterable[np.ndarray], axis: int) -> Iterator[np.ndarray]:
    """The maximum of each plane and the one before it."""
    last = None
    for slab in slabs:
        planes = np.moveaxis(slab, axis, 0)
        before = np.concatenate([planes[:1] if last is None else last, planes[:-1]])
        last = planes[-1:] if axis == -3 else None
        yield np.moveaxis(np.maximum(planes, before), 0, axis)


def _thick_axis(shape: Shape, new_shape: Shape) -> int | None:
    """The axis along which the scan's voxels are about twice as coarse, for the plan, as along the others."""
    factors = np.divide(new_shape, shape)
    return int(factors.argmax()) if factors.max() >= _THICK * max(np.median(factors), 1) else None


def check_scale(shape: Sequence[int], spacing: Sequence[float], target: Sequence[float], whose: str) -> None:
    """Refuse a spacing so far from the target that its unit must be wrong. An axis of one voxel has none."""
    ratios = np.divide(spacing, target)[np.array(shape) > 1]
    off = np.maximum(ratios, 1 / ratios)
    is_far = off.size and (off.max() >= _WRONG_ON_ONE_AXIS or off.min() >= _WRONG_ON_ALL_AXES)
    if is_far or prod(shape) * ratios.prod() > _MOST_VOXELS:
        own, wanted = (" × ".join(f"{step:.4g}" for step in steps) for steps in (spacing, target))
        raise InputError(
            f"Its spacing is {own} mm, too far from the {wanted} mm of {whose}."
            " Correct the spacing or the unit in its header, if it is wrong."
        )


def target_shape(shape: Shape, spacing: Spacing, settings: Preprocessing) -> Shape:
    check_scale(shape, spacing, settings.spacing_mm, "the model's plan")
    ratios = np.divide(spacing, settings.spacing_mm)
    # Rounded, so that the last digits of a header never decide.
    kept = (np.maximum(ratios, 1 / ratios).round(4) <= settings.tolerance) | (np.array(shape) == 1)
    resampled = np.maximum(np.multiply(shape, ratios).round(2).round(), 1)
    return tuple(np.where(kept, shape, resampled).astype(int).tolist())


def _hounsfield_doubts(scan: Scan) -> list[str]:
    sample = scan.sample(100_000)
    if sample.min() >= 0 or sample.max() - np.float32(sample.min()) < _LEAST_CT_RANGE:
        return [f"Its values, from {sample.min():g} to {sample.max():g}, do not look like Hounsfield units."]
    return []


def _window_of(scan: Scan, normalization: PerScan) -> Window:
    sample = scan.sample(500_000)
    low, high = np.percentile(sample, [0.01, 99.99])  # a few stray values must not set the scale
    usual = sample.clip(low, high) if high > low else sample
    mean, std = float(usual.mean()), float(usual.std()) or 1.0
    if normalization.method == "per_scan_range":
        dark, bright = np.percentile(usual, _RANGE_PERCENTILES).tolist()
        std = (bright - dark) / (_RANGE[1] - _RANGE[0]) or std
        mean = dark - _RANGE[0] * std
    return Window(low=low, high=mean + _FARTHEST_STDS * std, mean=mean, std=std)


def _normalized(slab: np.ndarray, window: Window) -> np.ndarray:
    values = slab.astype(np.float32, order="C")
    np.clip(values, window.low, window.high, out=values)
    values -= window.mean
    values *= 1 / window.std
    return values


def _looked_up(integers: np.ndarray, window: Window) -> Iterator[np.ndarray]:
    """Normalised slabs by a table of all values, since NumPy is slow at rounding to float16."""
    values = np.arange(2 ** (8 * integers.itemsize), dtype=f"u{integers.itemsize}")
    table = _normalized(values.view(integers.dtype), window).astype(np.float16)
    return (table.take(slab, mode="wrap") for slab in slabs_of(integers.view(values.dtype), 2**17))


def prepare(channels: Sequence[Scan], name: str, settings: Preprocessing) -> Prepared:
    """Reorient, normalise and, where the spacing is out of tolerance, resample. The volume is float16."""
    grid = channels[0].grid
    layout = nearest_layout(grid.affine)
    shape, spacing = layout.reorder(grid.shape), layout.reorder(grid.spacing)
    new_shape = target_shape(shape, spacing, settings)
    sizes = list(zip(shape, new_shape, strict=True))
    forth = [linear_weights(old, new, antialias=True) for old, new in sizes]
    volume = np.empty((len(channels), *new_shape), np.float16)
    doubts = []
    for target, channel, normalization in zip(volume, channels, settings.normalization, strict=True):
        source = layout.apply(channel.voxels)
        if isinstance(normalization, Levels):
            levels = find_levels(source, spacing, dark_vessels=normalization.dark_vessels)
            fill_from_slabs(target, resample_slabs(levels.normalized(source), forth))
            continue
        if isinstance(normalization, Window):
            window = normalization
            doubts += _hounsfield_doubts(channel)
        else:
            window = _window_of(channel, normalization)
        if new_shape == shape and source.dtype.kind in "iu" and source.itemsize <= 2:
            slabs = _looked_up(source, window)
        else:
            slabs = resample_slabs((_normalized(slab, window) for slab in slabs_of(source)), forth)
        fill_from_slabs(target, slabs)
    back = [linear_weights(new, old) for old, new in sizes]
    thick_axis = _thick_axis(shape, new_shape) if settings.half_filled_slices else None
    return Prepared(name, grid, volume, layout, shape, spacing, back, doubts=doubts, thick_axis=thick_axis)
