"""Where a mask's shape allows a gap: a vessel that ends while heading for another."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from vesselseg.analysis.graph import Segment, arms_by_node, group_by_segment, pieces_of, unit
from vesselseg.analysis.skeleton import quick_tree

# Cosines of the widest turn from an end's heading.
_TO_OTHER_END = np.cos(np.radians(80))
_TO_SIDE = np.cos(np.radians(60))
_HEAD_ON = np.cos(np.radians(35))
_PARALLEL = np.cos(np.radians(30))  # vessels at a smaller angle run alongside
_RUNNERS_UP = slice(2, 9, 3)  # the signal may lead to another place than the heading does


@dataclass(frozen=True)
class Candidate:
    """Two centreline points in mm, with the pieces that they lie in and the free ends (one or two) used.

    It is `evident` if the shapes alone leave little doubt.
    """

    start: np.ndarray
    stop: np.ndarray
    radius: float
    pieces: tuple[int, int]
    ends: frozenset[int]
    evident: bool = False


class _Places:
    """Centreline points, each with its vessel's unit direction (null in a stub), radius and piece."""

    def __init__(self, rows: list[np.ndarray]) -> None:
        table = np.vstack([np.zeros((0, 8)), *rows])
        self.points, self.directions = table[:, :3], table[:, 3:6]
        self.radii, self.pieces = table[:, 6], table[:, 7].astype(int)
        self._widest = self.radii.max(initial=0)
        self._tree = quick_tree(self.points)

    def near(self, point: np.ndarray, reach: float) -> np.ndarray:
        """The places whose vessel may come within `reach` of a point."""
        found = np.array(self._tree.query_ball_point(point, reach + 2 * self._widest), np.intp)
        return found[np.linalg.norm(self.points[found] - point, axis=1) <= reach + 2 * self.radii[found]]


def find_candidates(
    segments: list[Segment], voxels: np.ndarray, max_gap: float, voxel: float
) -> list[Candidate]:
    """For each free end, the ends that face it and the sides of vessels that it heads for.

    `voxels` (N, 3) are the mask's, in mm, and `voxel` is the size of one.
    """
    pieces, arms = pieces_of(segments), arms_by_node(segments)
    rows = []
    for segment, piece, (own, arc) in zip(segments, pieces, _voxels_along(segments, voxels), strict=True):
        for arm, depth in ((segment, arc), (segment.reversed(), segment.length - arc)):
            if len(arms[arm.start]) == 1:
                rows.append(np.r_[_describe_end(arm, own, depth, voxel), piece])
    ends = _Places(rows)
    sides = _Places([_describe_side(*pair, voxel) for pair in zip(segments, pieces, strict=True)])
    candidates = []
    for end in range(len(rows)):
        reach = max_gap + 2 * ends.radii[end] + 3 * voxel
        candidates += [*_facing(ends, end, reach, voxel), *_headed_for(ends, end, sides, reach)]
    return candidates


def _voxels_along(segments: list[Segment], voxels: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each segment, the voxels (N, 3) that are nearest to it, and how far along it (N,) they lie."""
    _, nearest = quick_tree(np.concatenate([segment.points for segment in segments])).query(voxels)
    arcs = np.concatenate([segment.arc for segment in segments])
    return ((voxels[own], arcs[nearest[own]]) for own in group_by_segment(segments, nearest))


def _has_direction(segment: Segment, voxel: float) -> bool:
    return segment.length >= 3 * segment.radii.mean() + 4 * voxel


def _describe_end(arm: Segment, voxels: np.ndarray, depth: np.ndarray, voxel: float) -> np.ndarray:
    """Place, heading and radius. A thinned line strays to the rim of a cut, so slabs of voxels tell those."""
    radius = arm.radii[arm.arc <= 4 * voxel + 2 * arm.radii[0]].max()
    slab = min(2 * radius + voxel, arm.length / 2)
    tip, behind = voxels[depth <= slab], voxels[(depth > slab) & (depth <= 3 * slab)]
    place = tip.mean(axis=0) if len(tip) else arm.points[0]
    heading = unit(place - behind.mean(axis=0)) if len(behind) and _has_direction(arm, voxel) else np.zeros(3)
    return np.r_[place, heading, radius]


def _describe_side(segment: Segment, piece: int, voxel: float) -> np.ndarray:
    directions = np.zeros_like(segment.points)
    if _has_direction(segment, voxel):
        span = segment.radii.mean() + 3 * voxel
        directions = unit(
            segment.sampled(segment.arc + span).points - segment.sampled(segment.arc - span).points
        )
    return np.column_stack([segment.points, directions, segment.radii, np.full(len(directions), piece)])


def _alignment(headings: np.ndarray, chords: np.ndarray) -> np.ndarray:
    """The cosine of each turn from a heading onto a chord. A stub may turn any way."""
    return np.where(headings.any(axis=-1), (headings * unit(chords)).sum(axis=-1), _TO_SIDE)


def _facing(ends: _Places, end: int, reach: float, voxel: float) -> Iterator[Candidate]:
    point, heading, radius = ends.points[end], ends.directions[end], ends.radii[end]
    others = ends.near(point, reach)
    others = others[others > end]
    chords, back = ends.points[others] - point, ends.directions[others]
    worst = np.minimum(_alignment(heading, chords), _alignment(back, -chords))
    # Across a bend the chord follows the mean of both headings. Between neighbours it steps sideways.
    step = np.linalg.norm(np.cross(chords, unit(heading - back)), axis=1)
    alongside = (-back @ heading > _PARALLEL) & (step > radius + ends.radii[others] + voxel)
    fits = (worst >= _TO_OTHER_END) & ~alongside
    for other, alignment in zip(others[fits], worst[fits], strict=True):
        pieces = (ends.pieces[end], ends.pieces[other])
        evident = alignment >= (_HEAD_ON if pieces[0] == pieces[1] else _TO_SIDE)
        narrower = min(radius, ends.radii[other])
        yield Candidate(point, ends.points[other], narrower, pieces, frozenset({end, other}), evident)


def _headed_for(ends: _Places, end: int, sides: _Places, reach: float) -> Iterator[Candidate]:
    """The best place on each piece for a branch that has come off it, and some runners-up."""
    point, heading = ends.points[end], ends.directions[end]
    targets = sides.near(point, reach)
    if not heading.any():
        targets = targets[sides.pieces[targets] != ends.pieces[end]]
    chords = sides.points[targets] - point
    alignment = _alignment(heading, chords)
    fits = (alignment >= _TO_SIDE) & (np.abs(sides.directions[targets] @ heading) <= _PARALLEL)
    ranked = targets[fits][np.argsort(np.linalg.norm(chords[fits], axis=1) / alignment[fits] ** 2)]
    best = ranked[np.unique(sides.pieces[ranked], return_index=True)[1]]
    for target in sorted({*best, *ranked[_RUNNERS_UP]}):
        pieces = (ends.pieces[end], sides.pieces[target])
        yield Candidate(point, sides.points[target], ends.radii[end], pieces, frozenset({end}))
