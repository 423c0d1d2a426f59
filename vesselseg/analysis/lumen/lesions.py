"""Stenoses and widenings: where a vessel's diameter leaves the course that it has before and after."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vesselseg.analysis.graph.structure import Graph
from vesselseg.analysis.lumen.narrow_segments import narrow_segments
from vesselseg.analysis.lumen.sections import Sections
from vesselseg.analysis.sparse.arrays import ranks_by

# A lesion is deeper than the mask's noise. That is at least what rounding to voxels does to the healthy tubes
# of benchmarks/measure.py. A rough mask has more, as tuned on seven public label maps of brain and liver.
_NOISE_VOXELS = (0.6, 1.5)
_NOISE_DEVIATIONS = 5
_ROUGHNESS_VOXELS = 5  # the lag over which roughness is judged
_LEAST_SAMPLE = 20  # points to judge it on
_REFERENCE_DIAMETERS = 4  # the length of the healthy stretch on each side
_OSTIAL_DIAMETERS = 1.5  # a longer narrowing towards a junction is a taper, unless it ends in a step
_STEP_DIAMETERS = 1.5  # the length within which a step falls by more than _TAPER
_ABRUPT = 0.6  # a step's least share of the fall over three such lengths; a cone has a third to a half
_TAPER = 0.3  # the most by which the reference exceeds the narrower side: more is a change of calibre
_SHOULDER = 0.15  # of a lesion's depth: where it begins and ends


THINNEST_VOXELS = 3  # in a thinner vessel, one missing voxel would be a severe stenosis
FEWEST_SECTIONS = 3  # that can show a lesion


class Lesion(NamedTuple):
    """`point` is the narrowest or widest one of the graph. `reference` is the healthy diameter there.

    The figures are NaN for a narrowing that has no sound reference to be graded against.
    """

    point: int
    percent: float
    reference_mm: float
    length_mm: float


def find_lesions(graph: Graph, sections: Sections) -> tuple[list[Lesion], list[Lesion]]:
    """The stenoses and the widenings of all segments.

    A stenosis is narrower than the vessel on both sides of it, or on one side if it lies at a junction. So a
    taper is none, and nor is a vessel that fades out. A widening always needs both sides. A segment that
    is narrow throughout is compared with the vessels at its ends.
    """
    junctions = (graph.degrees > 2).reshape(-1, 2)
    measured = np.flatnonzero(sections.measured)
    noises = np.clip(_NOISE_DEVIATIONS * _roughness(graph, sections), *_NOISE_VOXELS) * sections.voxels
    stenoses, widenings = [], []
    for points in np.split(measured, np.flatnonzero(np.diff(graph.segments[measured])) + 1):
        if len(points) < FEWEST_SECTIONS:
            continue
        arc, diameters, noise = graph.arc[points], sections.diameters[points], noises[points]
        at_junction, thinnest = (
            junctions[graph.segments[points[0]]],
            THINNEST_VOXELS * sections.voxels[points],
        )
        narrow = list(_dips(arc, diameters, noise, thinnest, at_junction))
        wide = list(_dips(arc, -diameters, noise, thinnest, np.zeros(2, bool)))
        narrow += list(_steps(arc, diameters, noise, thinnest, at_junction, narrow + wide))
        stenoses += [one._replace(point=points[one.point]) for one in narrow]
        widenings += [one._replace(point=points[one.point]) for one in wide]
    return stenoses + list(_whole_segments(graph, sections, noises, stenoses)), widenings


def _whole_segments(
    graph: Graph, sections: Sections, noises: np.ndarray, known: list[Lesion]
) -> Iterator[Lesion]:
    """A segment's `known` stenosis is not given again as an ungraded one."""
    has_stenosis = {graph.segments[one.point] for one in known}
    for bottom, reference, is_gradable in zip(*narrow_segments(graph, sections, noises), strict=True):
        segment = graph.segments[bottom]
        if reference < THINNEST_VOXELS * sections.voxels[bottom]:
            continue
        if is_gradable:
            percent = 100 * (1 - sections.diameters[bottom] / reference)
            yield Lesion(bottom, percent, reference, graph.lengths[segment])
        elif segment not in has_stenosis:
            yield Lesion(bottom, *[np.nan] * 3)


def _dips(
    arc: np.ndarray, profile: np.ndarray, noise: np.ndarray, thinnest: np.ndarray, at_junction: np.ndarray
) -> Iterator[Lesion]:
    """The valleys of one segment's profile that have a healthy course to be graded against."""
    for bottom, level, open_side in _valleys(profile, noise, at_junction):
        course = _healthy_course(arc, profile, bottom, level, open_side, noise[bottom])
        if course is not None and abs(course[bottom]) >= thinnest[bottom]:
            yield _graded(arc, profile, course, bottom)


def _graded(arc: np.ndarray, profile: np.ndarray, course: np.ndarray, bottom: int) -> Lesion:
    depth, reference = course[bottom] - profile[bottom], abs(course[bottom])
    start, end = _extent(arc, course - _SHOULDER * depth - profile, bottom)
    return Lesion(bottom, 100 * depth / reference, reference, end - start)


def _steps(
    arc: np.ndarray,
    diameters: np.ndarray,
    noise: np.ndarray,
    thinnest: np.ndarray,
    at_junction: np.ndarray,
    known: list[Lesion],
) -> Iterator[Lesion]:
    """Towards each end, the deepest abrupt fall in diameter that is no flank of a `known` lesion.

    It is graded if it leads to a junction and follows a healthy stretch. Otherwise its figures are NaN.
    """
    run = _STEP_DIAMETERS * diameters
    for side, sign in enumerate((-1, 1)):
        behind, low, ahead = (np.interp(arc + sign * runs * run, arc, diameters) for runs in (-1, 1, 2))
        falls, room = diameters - low, np.abs(arc - arc[-side])
        is_step = (falls > np.maximum(_TAPER * diameters, noise)) & (falls > _ABRUPT * (behind - ahead))
        is_step &= at_junction[side] | (room > run + diameters / 2)  # a tip is no step
        for one in known:
            is_near = np.abs(arc - arc[one.point]) < one.length_mm + run
            is_step &= ~is_near | (falls > 2 * one.reference_mm * one.percent / 100)
        if not is_step.any():
            continue
        top = int(np.argmax(falls * is_step))
        before = sign * (arc[top] - arc)
        reference = np.median(diameters[(before >= 0) & (before <= _REFERENCE_DIAMETERS * diameters[top])])
        if reference < thinnest[top] or reference - low[top] <= max(_TAPER * reference, noise[top]):
            continue
        bottom = int(np.where(before < 0, diameters, np.inf).argmin())
        is_gradable = at_junction[side] and before.max() >= 2 * reference
        course = np.full(len(arc), reference)
        yield _graded(arc, diameters, course, bottom) if is_gradable else Lesion(bottom, *[np.nan] * 3)


def _roughness(graph: Graph, sections: Sections) -> float:
    """The standard deviation in voxels of all diameters about their course, from second differences.

    A lesion must not count as roughness. So the stretch around each segment's largest is left out, and the
    estimate rests on the smoothest third of the others.
    """
    lags = _ROUGHNESS_VOXELS * sections.voxels
    chosen = np.flatnonzero(sections.measured & (graph.arc_from_ends.min(axis=1) > lags))
    before, after = (
        2 * graph.along(graph.segments[chosen], (graph.arc + side * lags)[chosen])[1] for side in (-1, 1)
    )
    bends = np.abs(before + after - 2 * sections.diameters[chosen]) / sections.voxels[chosen]
    segments, arc = graph.segments[chosen], graph.arc[chosen]
    largest, is_largest = np.zeros(len(graph)), ranks_by(segments, -bends) == 0
    largest[segments[is_largest]] = arc[is_largest]
    bends = bends[np.abs(arc - largest[segments]) > 2 * lags[chosen]]
    if len(bends) < _LEAST_SAMPLE:
        return 0
    return float(np.quantile(bends, 1 / 3) / (6**0.5 * 0.43))  # a third of a normal lies within 0.43 σ


def _valleys(
    profile: np.ndarray, noise: np.ndarray, at_junction: np.ndarray
) -> Iterator[tuple[int, float, int | None]]:
    """Each dip deeper than `noise`: its lowest place, the level of its rim, and its open side.

    A dip has a rim on both sides. Or it is open to the start (0) or the end (1), if that is `at_junction`.
    """
    from_start, from_end = np.maximum.accumulate(profile), np.maximum.accumulate(profile[::-1])[::-1]
    rims = {None: np.minimum(from_start, from_end), 0: from_end, 1: from_start}
    for side in (None, *np.flatnonzero(at_junction).tolist()):
        depths = rims[side] - profile
        deep = np.flatnonzero(depths > noise)
        dips = np.split(deep, np.flatnonzero(np.diff(deep) > 1) + 1) if len(deep) else []
        for dip in dips if side is None else dips[:: 1 - 2 * side][:1]:
            bottom = int(dip[depths[dip].argmax()])
            yield bottom, rims[side][bottom], side


def _extent(arc: np.ndarray, excess: np.ndarray, inside: int) -> tuple[float, float]:
    """From where to where on `arc` the `excess` stays above 0, around the place `inside`."""
    outside = np.flatnonzero(excess <= 0)
    before, after = outside[outside < inside][-1:], outside[outside > inside][:1]
    bounds = []
    for out, step, end in ((before, 1, arc[0]), (after, -1, arc[-1])):
        pair = np.concatenate([out, out + step])
        bounds.append(float(np.interp(0, excess[pair], arc[pair])) if len(out) else end)
    return bounds[0], bounds[1]


def _healthy_course(
    arc: np.ndarray, profile: np.ndarray, bottom: int, level: float, open_side: int | None, noise: float
) -> np.ndarray | None:
    """The line through the medians of the stretches before and after a dip, if these lie clear above it."""
    start, end = _extent(arc, (level + profile[bottom]) / 2 - profile, bottom)
    width, diameter, sides = end - start, abs(level), [start - arc, arc - end]
    # A shoulder lies half the width at half depth further out. In a short segment there is less room.
    gaps = [min(width, beyond.max()) / 2 for beyond in sides]
    if open_side is not None:
        has_shoulder, gaps = sides.pop(open_side).max() > width / 2, [width]
        if has_shoulder or width > _OSTIAL_DIAMETERS * diameter or sides[0].max() < width + 2 * diameter:
            return None
    anchors = []
    for beyond, gap in zip(sides, gaps, strict=True):
        healthy = (beyond >= gap) & (beyond <= gap + max(_REFERENCE_DIAMETERS * diameter, width))
        if healthy.sum() < 2:
            return None
        anchors.append((np.median(arc[healthy]), np.median(profile[healthy])))
    places, levels = np.transpose(anchors)
    course = np.interp(arc, places, levels).clip(max=levels.min() + _TAPER * abs(levels.min()))
    depth = course[bottom] - profile[bottom]
    return course if depth > noise and levels.min() - profile[bottom] > max(depth / 3, 0.75 * noise) else None
