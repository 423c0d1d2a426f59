"""Choosing part of a mask by one click: a piece, all pieces up to its size, or a branch."""

import numpy as np

from vesselseg.analysis.graph.structure import Graph
from vesselseg.analysis.sparse.arrays import norm
from vesselseg.analysis.sparse.pieces import label_pieces
from vesselseg.analysis.sparse.voxels import STEPS, VoxelSet
from vesselseg.annotation.editor.volume import Point, Volume
from vesselseg.errors import InputError

_MOST_THINNED = 30_000  # voxels nearest to the click; thinning a whole tree would take too long
_CUT_VOXELS = 1.5  # to each side of the click, so that no two voxels touch across the cut
_STUMP_VOXELS = 3  # a click this near to a junction leaves no stump


def piece_at(volume: Volume, point: Point, *, and_smaller: bool = False) -> np.ndarray:
    """The voxels of one class that are joined to a point.

    Parameters
    ----------
    volume : Volume
    point : (z, y, x)
        A voxel of the mask, or one beside it.
    and_smaller : bool
        Also give every piece of that class that is no larger.

    Returns
    -------
    ndarray (N,)
        Ascending keys.
    """
    key = _marked_near(volume, point)
    keys = np.flatnonzero(volume.mask == volume.mask.take(key))
    pieces = pieces_of(volume, keys)
    own, sizes = pieces[np.searchsorted(keys, key)], np.bincount(pieces)
    return keys[sizes[pieces] <= sizes[own] if and_smaller else pieces == own]


def branch_beyond(volume: Volume, point: Point) -> np.ndarray:
    """What falls off when the vessel is cut across at a point. The larger side is the one that stays.

    A vessel that is joined to the tree at both ends is given from one junction to the next.

    Parameters
    ----------
    volume : Volume
    point : (z, y, x)
        A voxel of the mask, or one beside it. Only its class is looked at.

    Returns
    -------
    ndarray (N,)
        Ascending keys.
    """
    keys = piece_at(volume, point)
    points, place = volume.points_of(keys), np.multiply(point, volume.spacing)
    places = points * volume.spacing
    near = np.argpartition(norm(places - place), min(_MOST_THINNED, len(keys) - 1))[:_MOST_THINNED]
    graph = volume.centrelines(points[near])
    clicked = graph.owners(place[None])[0]
    segment, voxel = graph.segments[clicked], max(volume.spacing)
    own = _between_junctions(graph, segment)
    arc = graph.arc[own]
    at, width = np.clip(graph.arc[clicked], arc[0], arc[-1]), _CUT_VOXELS * voxel
    first = -np.inf if at - arc[0] <= _STUMP_VOXELS * voxel else at - width
    last = np.inf if arc[-1] - at <= _STUMP_VOXELS * voxel else at + width

    margin = 3 * graph.radii[own].max() + 4 * voxel
    low, high = graph.points[own].min(axis=0) - margin, graph.points[own].max(axis=0) + margin
    near = near[((places[near] >= low) & (places[near] <= high)).all(axis=1)]
    owners = graph.owners(places[near])
    tips = graph.points[[graph.firsts[segment], graph.lasts[segment]]]
    ends = near[[norm(places[near] - tip).argmin() for tip in tips]]
    for cut in (own[(arc >= first) & (arc <= last)], own):
        pieces = np.zeros(len(keys), int)  # 0 is the cut
        rest = np.delete(np.arange(len(keys)), near[np.isin(owners, cut)])
        pieces[rest] = pieces_of(volume, keys[rest]) + 1
        if pieces[ends[0]] != pieces[ends[1]]:
            break
    return keys[pieces != np.bincount(pieces, minlength=2)[1:].argmax() + 1]


def pieces_of(volume: Volume, keys: np.ndarray) -> np.ndarray:
    """For ascending keys (N,), the number (N,) from 0 of each one's 26-connected piece."""
    return label_pieces(VoxelSet(volume.points_of(keys)))


def _marked_near(volume: Volume, point: Point) -> int:
    keys = volume.keys_of(point + STEPS[np.argsort(norm(STEPS * volume.spacing), kind="stable")])
    marked = keys[volume.mask.take(keys) != 0]
    if not len(marked):
        raise InputError("Nothing is marked there. Click on a coloured vessel.")
    return int(marked[0])


def _between_junctions(graph: Graph, segment: int) -> np.ndarray:
    """The numbers of a segment's points, less those inside the vessels that it branches from."""
    points = np.arange(graph.firsts[segment], graph.lasts[segment] + 1)
    start, end = graph.radii[points[[0, -1]]] * (graph.degrees[2 * segment : 2 * segment + 2] > 2)
    outside = points[(graph.arc[points] >= start) & (graph.arc[points] <= graph.arc[points[-1]] - end)]
    return outside if len(outside) else points[[len(points) // 2]]
