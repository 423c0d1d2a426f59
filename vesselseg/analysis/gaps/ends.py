"""Where a mask's shape allows a gap: a vessel that ends while heading for another."""

from dataclasses import dataclass
from itertools import chain

import numpy as np

from vesselseg.analysis.graph.structure import Graph
from vesselseg.analysis.sparse.arrays import (
    dot,
    maxima_by,
    means_by,
    nearest,
    norm,
    quick_tree,
    ranks_by,
    unit,
)

# Cosines of the widest turn from an end's heading, tuned on the broken phantoms of benchmarks/gaps.py.
_TO_OTHER_END = np.cos(np.radians(80))
_TO_SIDE = np.cos(np.radians(60))
_HEAD_ON = np.cos(np.radians(35))
_PARALLEL = np.cos(np.radians(30))  # vessels at a smaller angle run alongside
_RUNNERS_UP = (2, 5, 8)  # the signal may lead to another place than the heading does
_BATCH = 256  # ends, each of which has hundreds of places within reach

# Two centreline `points` in mm, with the `pieces` that they lie in and the free `ends` used. A candidate that
# leads to the side of a vessel names its one end twice. It is `evident` if the shapes leave little doubt.
CANDIDATE = np.dtype(
    [("points", float, (2, 3)), ("pieces", int, 2), ("ends", int, 2), ("radius", float), ("evident", bool)]
)


@dataclass
class _Places:
    """Centreline points, each with its vessel's unit direction (null in a stub), radius and piece."""

    points: np.ndarray
    directions: np.ndarray
    radii: np.ndarray
    pieces: np.ndarray

    def __post_init__(self) -> None:
        self._tree = quick_tree(self.points)

    def near(self, ends: _Places, batch: np.ndarray, reach: float) -> tuple[np.ndarray, ...]:
        """Pairs of an end in `batch` and a place whose vessel may come within `reach`, and their chords."""
        reaches = reach + 2 * ends.radii
        balls = reaches[batch] + 2 * self.radii.max()
        found = self._tree.query_ball_point(ends.points[batch], balls, return_sorted=False)
        end, place = np.repeat(batch, list(map(len, found))), np.fromiter(chain(*found), np.intp)
        chords = self.points.take(place, axis=0) - ends.points.take(end, axis=0)
        close = np.flatnonzero(norm(chords) <= reaches[end] + 2 * self.radii[place])
        return end[close], place[close], chords[close]


def find_candidates(graph: Graph, voxels: np.ndarray, max_gap: float, voxel: float) -> np.ndarray:
    """A `CANDIDATE` for each two free ends that face each other, and each side that a free end heads for.

    `voxels` (N, 3) are the mask's, in mm, and `voxel` is the size of one.
    """
    candidates = [np.zeros(0, CANDIDATE)]
    if (graph.degrees == 1).any():
        pieces, reach = graph.pieces(), max_gap + 3 * voxel
        ends, sides = _ends(graph, pieces, voxels, voxel), _sides(graph, pieces, voxel)
        for batch in np.array_split(np.arange(len(ends.points)), len(ends.points) // _BATCH + 1):
            candidates += [_facing(ends, batch, reach, voxel), _headed_for(ends, batch, sides, reach)]
    return np.concatenate(candidates)


def _has_direction(graph: Graph, voxel: float) -> np.ndarray:
    return graph.lengths >= 3 * graph.mean_radii + 4 * voxel


def _ends(graph: Graph, pieces: np.ndarray, voxels: np.ndarray, voxel: float) -> _Places:
    """A thinned line strays to the rim of a cut, so slabs of voxels tell an end's place and heading."""
    free = np.flatnonzero(graph.degrees == 1)
    arms, count = graph.arms(free), len(free)
    near = arms.arc <= 4 * voxel + 2 * arms.radii[arms.firsts][arms.segments]
    radii = maxima_by(arms.segments[near], arms.radii[near], count)

    owners = nearest(quick_tree(graph.points), voxels)[1]
    side, own = np.nonzero((graph.degrees == 1).reshape(-1, 2).T[:, graph.segments[owners]])
    segments, arc = graph.segments[owners[own]], graph.arc[owners[own]]
    end = np.searchsorted(free, 2 * segments + side)
    depth = np.where(side, graph.lengths[segments] - arc, arc)
    slab = np.minimum(2 * radii + voxel, arms.lengths / 2)[end]

    def centres(chosen: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
        found = np.bincount(end[chosen], minlength=count) > 0
        return np.where(found[:, None], means_by(end[chosen], voxels[own[chosen]], count), otherwise)

    places = centres(depth <= slab, arms.points[arms.firsts])
    headings = unit(places - centres((depth > slab) & (depth <= 3 * slab), places))
    return _Places(places, headings * _has_direction(arms, voxel)[:, None], radii, pieces[free // 2])


def _sides(graph: Graph, pieces: np.ndarray, voxel: float) -> _Places:
    spans = (graph.mean_radii + 3 * voxel)[graph.segments]
    directions = graph.tangents(spans) * _has_direction(graph, voxel)[graph.segments, None]
    return _Places(graph.points, directions, graph.radii, pieces[graph.segments])


def _alignment(headings: np.ndarray, chords: np.ndarray) -> np.ndarray:
    """The cosine of each turn from a heading onto a chord. A stub may turn any way."""
    return np.where(dot(headings, headings) > 0, dot(headings, unit(chords)), _TO_SIDE)


def _candidates(ends: _Places, end: np.ndarray, targets: _Places, target: np.ndarray) -> np.ndarray:
    candidates = np.zeros(len(end), CANDIDATE)
    candidates["points"] = np.stack([ends.points[end], targets.points[target]], axis=1)
    candidates["pieces"] = np.column_stack([ends.pieces[end], targets.pieces[target]])
    candidates["ends"], candidates["radius"] = end[:, None], ends.radii[end]
    return candidates


def _facing(ends: _Places, batch: np.ndarray, reach: float, voxel: float) -> np.ndarray:
    end, other, chords = ends.near(ends, batch, reach)
    heading, back = ends.directions[end], ends.directions[other]
    worst = np.minimum(_alignment(heading, chords), _alignment(back, -chords))
    # Across a bend the chord follows the mean of both headings. Between neighbours it steps sideways.
    step = norm(np.cross(chords, unit(heading - back)))
    alongside = (-dot(back, heading) > _PARALLEL) & (step > ends.radii[end] + ends.radii[other] + voxel)
    fits = (other > end) & (worst >= _TO_OTHER_END) & ~alongside
    end, other = end[fits], other[fits]
    candidates = _candidates(ends, end, ends, other)
    candidates["ends"][:, 1] = other
    candidates["radius"] = np.minimum(ends.radii[end], ends.radii[other])
    candidates["evident"] = worst[fits] >= np.where(
        ends.pieces[end] == ends.pieces[other], _HEAD_ON, _TO_SIDE
    )
    return candidates


def _headed_for(ends: _Places, batch: np.ndarray, sides: _Places, reach: float) -> np.ndarray:
    """The best place on each piece for a branch that has come off it, and some runners-up."""
    end, target, chords = sides.near(ends, batch, reach)
    heading = ends.directions.take(end, axis=0)
    alignment = _alignment(heading, chords)
    fits = (alignment >= _TO_SIDE) & (
        np.abs(dot(sides.directions.take(target, axis=0), heading)) <= _PARALLEL
    )
    fits &= (dot(heading, heading) > 0) | (sides.pieces[target] != ends.pieces[end])
    end, target, costs = end[fits], target[fits], norm(chords[fits]) / alignment[fits] ** 2
    is_best = ranks_by(end * (sides.pieces.max() + 1) + sides.pieces[target], costs) == 0
    chosen = is_best | np.isin(ranks_by(end, costs), _RUNNERS_UP)
    return _candidates(ends, end[chosen], sides, target[chosen])
