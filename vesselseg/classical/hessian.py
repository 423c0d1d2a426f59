"""Hessians by finite differences, only where a bright tube can be, and their eigenvalues."""

from collections.abc import Iterator, Sequence

import numpy as np

_CHUNK = 2**16  # voxels whose second derivatives stay in the cache together
_BATCH = 2**14  # Hessians that are worth a round of calls


def tube_like_hessians(
    volume: np.ndarray, factors: Sequence[float], *, least_trace: float
) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
    """In batches: flat indices into a C-ordered volume, and there the entries zz, yy, xx, zy, zx and yx.

    A derivative along an axis is multiplied by that axis' factor. The outermost voxels give no true values.
    """
    flat, strides = volume.ravel(), (volume[0].size, volume.shape[2], 1)
    reach = sum(strides)
    chunks = [
        _tube_like(flat, slice(start, min(start + _CHUNK, flat.size - reach)), strides, factors, least_trace)
        for start in range(reach, flat.size - reach, _CHUNK)
    ]
    columns = [np.concatenate(column) for column in zip(*chunks, strict=True)]
    for start in range(0, len(columns[0]), _BATCH):
        where, *entries = (column[start : start + _BATCH] for column in columns)
        corner = where - reach
        for first, second in ((0, 1), (0, 2), (1, 2)):
            a, b = strides[first], strides[second]
            pp, pm, mp, mm = (flat[reach + step :].take(corner) for step in (a + b, a - b, b - a, -a - b))
            entries.append(((pp - pm) - (mp - mm)) * (factors[first] * factors[second] / 4))
        yield where, entries


def _tube_like(
    flat: np.ndarray, chunk: slice, strides: Sequence[int], factors: Sequence[float], least_trace: float
) -> list[np.ndarray]:
    """Where in a chunk the signs allow a tube, and there the entries zz, yy and xx.

    In a bright tube any two eigenvalues have a negative sum, and so have any two diagonal entries.
    """
    twice, diagonal = 2 * flat[chunk], []
    for step, factor in zip(strides, factors, strict=True):
        entry = flat[chunk.start + step : chunk.stop + step] + flat[chunk.start - step : chunk.stop - step]
        entry -= twice
        entry *= factor**2
        diagonal.append(entry)
    zz, yy, xx = diagonal
    trace = zz + yy + xx
    where = np.flatnonzero((trace < -least_trace) & (trace < np.minimum(np.minimum(zz, yy), xx)))
    return [where + chunk.start, *(entry.take(where) for entry in diagonal)]


def eigenvalues(
    zz: np.ndarray, yy: np.ndarray, xx: np.ndarray, zy: np.ndarray, zx: np.ndarray, yx: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The eigenvalues of symmetric 3×3 matrices in rising order, by the trigonometric formula."""
    mean = (zz + yy + xx) / 3
    zz, yy, xx = zz - mean, yy - mean, xx - mean
    spread = np.sqrt((zz * zz + yy * yy + xx * xx) / 6 + (zy * zy + zx * zx + yx * yx) / 3)
    determinant = zz * (yy * xx - yx * yx) + zy * (2 * yx * zx - zy * xx) - zx * zx * yy
    angle = np.arccos(np.clip(determinant / (2 * spread * spread * spread + 1e-30), -1, 1)) / 3
    highest = mean + 2 * spread * np.cos(angle)
    lowest = mean + 2 * spread * np.cos(angle + 2 * np.pi / 3)
    return lowest, 3 * mean - lowest - highest, highest
