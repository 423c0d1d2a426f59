"""What training needs beside a scan: its label as one byte a voxel, and places worth sampling."""

import cc3d
import numpy as np

from vesselseg.analysis.sparse.skeleton import centreline_points
from vesselseg.geometry.grid import Shape, Spacing
from vesselseg.geometry.resampling import resample_labels
from vesselseg.io.classes import Labels
from vesselseg.planners.plan import Record

# A code's low seven bits are the class index (0 is background) or IGNORED. Its top bit marks the core:
# vessel voxels on or next to the centreline.
IGNORED = 127
CLASS_BITS = 127
CORE_BIT = 128
MOST_CLASSES = IGNORED - 1

_POINTS = 20_000
_EDGE_DISTANCE = 3
_EDGE_SHARE = 0.02


class RoundTrip(Record):
    """What a label suffers when it is resampled to the plan's grid and back."""

    dice: float
    pieces_before: int
    pieces_after: int


def class_codes(label_map: np.ndarray, labels: Labels) -> np.ndarray:
    """From a file's class numbers to class indices and IGNORED."""
    table = np.zeros(max(labels.names.values()) + 1, np.uint8)
    table[list(labels.foreground.values())] = np.arange(1, len(labels.foreground) + 1)
    if labels.ignore is not None:
        table[labels.ignore] = IGNORED
    codes = np.zeros(label_map.shape, np.uint8)
    marked = label_map > 0
    codes[marked] = table[label_map[marked]]
    return codes


def vessels_in(codes: np.ndarray) -> np.ndarray:
    """An ignored voxel is never part of the core, so its code is IGNORED alone."""
    vessels = codes != 0
    vessels &= codes != IGNORED
    return vessels


def resample_codes(codes: np.ndarray, shape: Shape) -> tuple[np.ndarray, RoundTrip | None]:
    if codes.shape == shape:
        return codes, None
    resampled = resample_labels(codes, shape)
    before, after = vessels_in(codes), vessels_in(resample_labels(resampled, codes.shape))
    total = np.count_nonzero(before) + np.count_nonzero(after)
    pieces = [cc3d.connected_components(mask, return_N=True)[1] for mask in (before, after)]
    dice = 2 * np.count_nonzero(before & after) / total if total else 1.0
    return resampled, RoundTrip(dice=dice, pieces_before=pieces[0], pieces_after=pieces[1])


def mark_core(codes: np.ndarray, spacing: Spacing) -> np.ndarray:
    """Set CORE_BIT in place. Gives points (N, 3) spread evenly along the centreline, some of every class."""
    vessels = vessels_in(codes)
    points = centreline_points(vessels, spacing)
    for step in (np.zeros(3, int), *np.eye(3, dtype=int), *-np.eye(3, dtype=int)):
        near = tuple(np.clip(points + step, 0, np.array(codes.shape) - 1).T)
        codes[near] |= vessels[near] * np.uint8(CORE_BIT)
    # A class that only coats another, such as a wall or a plaque, has no centreline of its own.
    voxels = np.flatnonzero(vessels)
    classes = codes.ravel()[voxels] & CLASS_BITS
    missed = voxels[~np.isin(classes, codes[tuple(points.T)] & CLASS_BITS)]
    return np.concatenate(
        [_thinned(points), _thinned(np.column_stack(np.unravel_index(missed, codes.shape)))]
    )


def annotated_points(codes: np.ndarray) -> np.ndarray:
    """Points spread over what is not ignored. There are none if nothing is."""
    annotated = codes != IGNORED
    voxels = np.zeros(0, np.intp) if annotated.all() else _thinned(np.flatnonzero(annotated))
    return np.column_stack(np.unravel_index(voxels, codes.shape))


def edge_points(volume: np.ndarray) -> np.ndarray:
    """Points that stand out from their surroundings: vessels, and whatever could be taken for one."""
    last = np.array(volume.shape) - 1
    points = np.random.default_rng(0).integers(0, last + 1, (min(100_000, volume.size), 3))
    steps = _EDGE_DISTANCE * np.concatenate([np.eye(3, dtype=int), -np.eye(3, dtype=int)])
    around = np.mean(
        [volume[tuple(np.clip(points + step, 0, last).T)] for step in steps], axis=0, dtype=float
    )
    contrast = np.abs(volume[tuple(points.T)] - around)
    return points[np.argsort(-contrast, kind="stable")[: int(len(points) * _EDGE_SHARE) + 1]]


def _thinned(points: np.ndarray) -> np.ndarray:
    return points[:: len(points) // _POINTS + 1]
