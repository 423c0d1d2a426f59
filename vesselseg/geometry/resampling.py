"""Separable resampling. Each axis is a banded matrix product, which BLAS does at memory speed."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from vesselseg.geometry.grid import Shape

_BAND = 32  # output rows per product: few enough to skip the zeros, enough to keep BLAS busy


def source_positions(old_size: int, new_size: int) -> np.ndarray:
    """Where new voxel centres lie in old indices, when both grids span the same extent."""
    return (np.arange(new_size) + 0.5) * old_size / new_size - 0.5


def linear_weights(old_size: int, new_size: int, *, antialias: bool = False) -> np.ndarray:
    """The (new, old) matrix of linear interpolation. `antialias` averages over a coarser voxel."""
    width = max(old_size / new_size, 1) if antialias else 1
    return interpolation_weights(source_positions(old_size, new_size), old_size, width)


def interpolation_weights(positions: np.ndarray, old_size: int, width: float = 1) -> np.ndarray:
    """The (positions, old) matrix that reads an axis at fractional indices, under a triangle of `width`."""
    distances = np.abs(positions[:, None] - np.arange(old_size))
    weights = np.maximum(1 - distances / width, 0)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def area_weights(old_size: int, new_size: int) -> np.ndarray:
    """The (new, old) matrix that makes each new voxel the mean of what it covers."""
    edges = np.linspace(0, old_size, new_size + 1)[:, None]
    overlaps = np.diff(np.clip(edges - np.arange(old_size), 0, 1), axis=0)
    return (overlaps * new_size / old_size).astype(np.float32)


def _used(weights: np.ndarray) -> slice:
    """The range of columns that hold a weight."""
    columns = np.flatnonzero(weights.any(axis=0))
    return slice(columns[0], columns[-1] + 1) if columns.size else slice(0, 0)


def filter_axis(array: np.ndarray, weights: np.ndarray, axis: int) -> np.ndarray:
    """Multiply one axis of `array` by a banded (new, old) matrix. Gives float32."""
    axis %= array.ndim
    before, after = array.shape[:axis], array.shape[axis + 1 :]
    source = np.ascontiguousarray(array, np.float32).reshape(int(np.prod(before)), array.shape[axis], -1)
    result = np.empty((len(source), len(weights), source.shape[2]), np.float32)
    for start in range(0, len(weights), _BAND):
        rows = slice(start, start + _BAND)
        columns = _used(weights[rows])
        if after:
            np.matmul(weights[rows, columns], source[:, columns], out=result[:, rows])
        else:
            np.matmul(source[:, columns, 0], weights[rows, columns].T, out=result[:, rows, 0])
    return result.reshape(*before, len(weights), *after)


def _is_identity(weights: np.ndarray) -> bool:
    return weights.shape[0] == weights.shape[1] and bool((weights.diagonal() == 1).all())


def resample_slabs(slabs: Iterable[np.ndarray], weights: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
    """Resample a volume (..., Z, Y, X) that arrives, and leaves, as consecutive slabs along Z.

    `weights` holds a (new, old) matrix per axis. Only the planes still needed are kept.
    """
    along_z = weights[0]
    last_needed = along_z.shape[1] - 1 - (along_z[:, ::-1] != 0).argmax(axis=1)
    kept: list[np.ndarray] = []
    first = sent = 0  # the old index of the first kept plane; the new planes given out so far
    for slab in slabs:
        for axis in (-2, -1):
            if not _is_identity(weights[axis]):
                slab = filter_axis(slab, weights[axis], axis)
        if _is_identity(along_z):
            yield slab
            continue
        window = np.concatenate([*kept, slab], axis=-3)
        end = first + window.shape[-3]
        ready = int(np.searchsorted(np.maximum.accumulate(last_needed), end))
        if ready > sent:
            yield filter_axis(window, along_z[sent:ready, first:end], -3)
        sent, keep_from = ready, int(np.clip(_used(along_z[ready:]).start, first, end))
        kept, first = [window[..., keep_from - first :, :, :]], keep_from


def slabs_of(volume: np.ndarray, voxels: int = 2**21) -> Iterator[np.ndarray]:
    """Views of a volume (..., Z, Y, X) along Z, of about `voxels` each."""
    planes = max(voxels // (volume.shape[-2] * volume.shape[-1]), 1)
    for start in range(0, volume.shape[-3], planes):
        yield volume[..., start : start + planes, :, :]


def fill_from_slabs(volume: np.ndarray, slabs: Iterable[np.ndarray]) -> np.ndarray:
    """Write consecutive slabs into `volume` (..., Z, Y, X), and return it."""
    start = 0
    for slab in slabs:
        volume[..., start : start + slab.shape[-3], :, :] = slab
        start += slab.shape[-3]
    return volume


def resample(volume: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Linearly resample the last three axes of `volume` to `shape`. Gives float32."""
    weights = [linear_weights(old, new) for old, new in zip(volume.shape[-3:], shape, strict=True)]
    result = np.empty((*volume.shape[:-3], *shape), np.float32)
    return fill_from_slabs(result, resample_slabs(slabs_of(volume), weights))


def shrink(volume: np.ndarray, factors: Sequence[int]) -> np.ndarray:
    """The mean of each block of the last three axes, as float32. The last blocks may be smaller."""
    weights = []
    for size, factor in zip(volume.shape[-3:], factors, strict=True):
        members = np.arange(size) // factor == np.arange(-(-size // factor))[:, None]
        weights.append((members / members.sum(axis=1, keepdims=True)).astype(np.float32))
    return np.concatenate(list(resample_slabs(slabs_of(volume), weights)), axis=-3, dtype=np.float32)


def resample_labels(labels: np.ndarray, shape: Shape) -> np.ndarray:
    """Resample a label map. The outline is interpolated; inside it, each voxel takes a near class."""
    if labels.shape == shape:
        return labels
    weights = [linear_weights(old, new) for old, new in zip(labels.shape, shape, strict=True)]
    shares = resample_slabs((slab > 0 for slab in slabs_of(labels)), weights)
    inside = fill_from_slabs(np.empty(shape, bool), (share >= 0.5 for share in shares))
    result = np.zeros(shape, labels.dtype)
    points = np.flatnonzero(inside)
    for chunk in np.array_split(points, len(points) // 2**20 + 1):
        result.ravel()[chunk] = _nearest_class(labels, np.unravel_index(chunk, shape), shape)
    return result


def _nearest_class(labels: np.ndarray, points: tuple[np.ndarray, ...], shape: Shape) -> np.ndarray:
    """For new voxels, the class of the nearest old voxel around them that is not background."""
    positions = [
        source_positions(old, new).clip(0, old - 1)[index]
        for old, new, index in zip(labels.shape, shape, points, strict=True)
    ]
    classes = np.zeros(len(points[0]), labels.dtype)
    nearest = np.full(len(classes), np.inf)
    for corner in np.ndindex(2, 2, 2):
        index = [(np.ceil if up else np.floor)(at) for up, at in zip(corner, positions, strict=True)]
        found = labels[tuple(along.astype(np.intp) for along in index)]
        distance = sum((along - at) ** 2 for along, at in zip(index, positions, strict=True))
        better = (found > 0) & (distance < nearest)
        classes, nearest = np.where(better, found, classes), np.where(better, distance, nearest)
    return classes
