"""The threshold slider: it drops the faintest voxels of the mask, or takes in the clearest ones outside."""

from typing import NamedTuple

import numpy as np

from vesselseg.analysis.sparse.arrays import distinct
from vesselseg.analysis.sparse.voxels import FACE_STEPS
from vesselseg.annotation.editor.brush import Corners
from vesselseg.annotation.editor.volume import Point, Volume

_SAMPLE = 20_000
_LOWEST_PROBABILITY = 5  # of 255
# A threshold that leaks into other tissue stops growing at the first of these.
_MOST_STEPS = 150  # from face to face; 40 cut off hepatic veins
_MOST_GROWTH = 200_000  # voxels


class Thresholded(NamedTuple):
    keys: np.ndarray
    level: float  # a probability from 0 to 1, or else a value of the scan


def move_threshold(
    volume: Volume, amount: float, *, box: Corners | None = None, kept: np.ndarray | None = None
) -> Thresholded:
    """The voxels that a stricter threshold takes from the mask, or that a looser one adds to it.

    The threshold applies to the probabilities if there are any, and else to the lightly smoothed scan. Only
    what is joined to the mask, or to the middle of `box`, is added by the scan's values.

    Parameters
    ----------
    volume : Volume
    amount : float
        From -1, which removes nearly all of the mask, through 0 for no change, to 1, which adds most.
    box : pair of (z, y, x), optional
        The lowest and highest voxel to change. By default the whole scan.
    kept : ndarray (N,), optional
        The keys of voxels that stay as they are, such as those that were corrected by hand.

    Returns
    -------
    Thresholded
        The `keys` to remove if `amount` is negative, and else to add, and the threshold's `level`.
    """
    is_open = np.zeros(volume.shape, bool)
    is_open[... if box is None else tuple(slice(low, high + 1) for low, high in zip(*box, strict=True))] = (
        True
    )
    vessels = volume.vessel_keys()
    vessels = vessels[is_open.take(vessels)]
    if kept is not None:
        is_open.put(kept, False)
    if amount > 0:
        keys, level = _loosened(volume, vessels, amount, is_open, box)
    elif len(vessels):
        scores = _scores(volume, vessels)
        level = float(np.interp(-amount, [0, 1], [scores.min(), np.percentile(_thinned(scores), 99.9)]))
        keys = vessels[(scores < level) & is_open.take(vessels)]
    else:
        keys, level = vessels, np.nan
    return Thresholded(keys, level * volume.polarity if volume.probability is None else level / 255)


def _loosened(
    volume: Volume, vessels: np.ndarray, amount: float, is_open: np.ndarray, box: Corners | None
) -> tuple[np.ndarray, float]:
    """The level runs from the highest score outside the mask to a usual one: at its wall, or in the box."""
    rim = _neighbours(volume, vessels, is_open)
    outside = _thinned(rim if box is None else volume.free(np.flatnonzero(is_open)))
    if not len(outside):
        return outside, np.nan
    low, high = np.percentile(_scores(volume, outside), [50, 99 if box is None else 100])
    if volume.probability is not None:
        level = max(high + amount * (_LOWEST_PROBABILITY - high), _LOWEST_PROBABILITY)
        keys = volume.free(np.flatnonzero(volume.probability >= int(np.ceil(level))))
        return keys[is_open.take(keys)], level
    level = high + amount * (low - high)
    if box is not None:
        middle: Point = tuple(np.sum(box, axis=0) // 2)
        rim = np.union1d(rim, _neighbours(volume, volume.keys_of(np.array([middle])), is_open))
    added: list[np.ndarray] = []
    while len(added) < _MOST_STEPS and sum(map(len, added)) < _MOST_GROWTH:
        is_open.put(rim, False)
        scores = _scores(volume, rim)
        added.append(rim[(scores >= level) & (scores > low)])
        rim = _neighbours(volume, added[-1], is_open)
    return distinct(np.concatenate(added)), level


def _neighbours(volume: Volume, keys: np.ndarray, is_open: np.ndarray) -> np.ndarray:
    """The open and free voxels that share a face with any of `keys`."""
    points = volume.points_of(keys)
    sides = [volume.free(volume.keys_of(points + step)) for step in FACE_STEPS]
    return distinct(np.concatenate([side[is_open.take(side)] for side in sides]))


def _scores(volume: Volume, keys: np.ndarray) -> np.ndarray:
    """How much each voxel looks like vessel. The scan is averaged with its neighbours, the nearest most."""
    if volume.probability is not None:
        return volume.probability.take(keys).astype(np.float32)
    weights = 0.5 * (min(volume.spacing) / np.array(volume.spacing)) ** 2
    total = volume.scan.take(keys).astype(np.float32)
    for weight, stride, size in zip(
        weights.astype(np.float32), np.cumprod([1, *volume.shape[:0:-1]])[::-1], volume.shape, strict=True
    ):
        index = keys // stride % size
        total += weight * volume.scan.take(keys - stride * (index > 0))
        total += weight * volume.scan.take(keys + stride * (index < size - 1))
    return total * np.float32(volume.polarity / (1 + 2 * weights.sum()))


def _thinned(values: np.ndarray) -> np.ndarray:
    return values[:: len(values) // _SAMPLE + 1]
