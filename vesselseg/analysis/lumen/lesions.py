"""Stenoses and widenings: where a vessel's diameter leaves the course that it has before and after."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vesselseg.analysis.graph.structure import Graph
from vesselseg.analysis.lumen.sections import Sections

# A lesion is deeper than the mask's noise. That is at least what rounding to voxels does to the healthy tubes
# of benchmarks/measure.py. A rough mask has more, as tuned on seven public label maps of brain and liver.
_NOISE_VOXELS = (0.6, 1.8)
_NOISE_DEVIATIONS = 5
_ROUGHNESS_VOXELS = 5  # the lag over which roughness is judged
_REFERENCE_DIAMETERS = 4  # the length of the healthy stretch on each side
_OSTIAL_DIAMETERS = 1.5  # a longer narrowing towards a junction is a taper
_TAPER = 0.3  # the most by which the reference exceeds the narrower side: more is a change of calibre
_SHOULDER = 0.15  # of a lesion's depth: where it begins and ends


THINNEST_VOXELS = 3  # in a thinner vessel, one missing voxel would be a severe stenosis


class Lesion(NamedTuple):
    """`point` is the narrowest or widest one of the graph. `reference` is the healthy diameter there."""

    point: int
    percent: float
    reference_mm: float
    length_mm: float


def find_lesions(graph: Graph, sections: Sections, *, widenings: bool = False) -> list[Lesion]:
    """The stenoses, or the widenings, of all segments.

    A stenosis is narrower than the vessel on both sides of it, or on one side if it lies at a junction. So a
    taper is none, however steep, and nor is a vessel that fades out. A widening always needs both sides.
    """
    sign = -1 if widenings else 1
    at_junction = (graph.degrees > 2).reshape(-1, 2) & (not widenings)
    measured = np.flatnonzero(sections.measured)
    noises = np.clip(_NOISE_DEVIATIONS * _roughness(graph, sections), *_NOISE_VOXELS) * sections.voxels
    lesions = []
    for points in np.split(measured, np.flatnonzero(np.diff(graph.segments[measured])) + 1):
        if len(points) < 3:
            continue
        arc, profile = graph.arc[points], sign * sections.diameters[points]
        noise = noises[points]
        for bottom, level in _valleys(profile, noise, at_junction[graph.segments[points[0]]]):
            course = _healthy_course(arc, profile, bottom, level, noise[bottom])
            if (
                course is not None
                and abs(course[bottom]) >= THINNEST_VOXELS * sections.voxels[points[bottom]]
            ):
                depth, reference = course[bottom] - profile[bottom], abs(course[bottom])
                start, end = _extent(arc, course - _SHOULDER * depth - profile, bottom)
                lesions.append(Lesion(points[bottom], 100 * depth / reference, reference, end - start))
    return lesions


def _roughness(graph: Graph, sections: Sections) -> float:
    """The standard deviation in voxels of all diameters about their course, from second differences.

    It rests on the smoothest third of them, so a vessel that is mostly lesion does not count as rough.
    """
    lags = _ROUGHNESS_VOXELS * sections.voxels
    chosen = np.flatnonzero(sections.measured & (graph.arc_from_ends.min(axis=1) > lags))
    if not len(chosen):
        return 0
    before, after = (
        2 * graph.along(graph.segments[chosen], (graph.arc + side * lags)[chosen])[1] for side in (-1, 1)
    )
    bends = np.abs(before + after - 2 * sections.diameters[chosen]) / sections.voxels[chosen]
    return float(np.quantile(bends, 1 / 3) / (6**0.5 * 0.43))  # a third of a normal lies within 0.43 σ


def _valleys(profile: np.ndarray, noise: np.ndarray, is_walled: np.ndarray) -> Iterator[tuple[int, float]]:
    """The lowest place of each dip that would hold water deeper than `noise`, and the water's level.

    `is_walled` says for the start and the end whether they hold water too.
    """
    from_start, from_end = np.maximum.accumulate(profile), np.maximum.accumulate(profile[::-1])[::-1]
    inner = np.minimum(from_start, from_end)
    seen = set()
    for levels in (
        inner,
        *(side for side, held in zip((from_end, from_start), is_walled, strict=True) if held),
    ):
        depths = levels - profile
        deep = np.flatnonzero(depths > noise)
        for dip in np.split(deep, np.flatnonzero(np.diff(deep) > 1) + 1) if len(deep) else ():
            bottom = int(dip[depths[dip].argmax()])
            is_at_end = depths[bottom] > 2 * (inner - profile)[bottom]
            if levels is inner or (is_at_end and bottom not in seen):
                yield bottom, levels[bottom]
                seen.add(bottom)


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
    arc: np.ndarray, profile: np.ndarray, bottom: int, level: float, noise: float
) -> np.ndarray | None:
    """The line through the medians of the stretches before and after a dip, if both lie clear above it."""
    start, end = _extent(arc, (level + profile[bottom]) / 2 - profile, bottom)
    diameter = min(abs(level), np.abs(profile).max())
    is_open = (start <= arc[0], end >= arc[-1])
    if any(is_open) and end - start > _OSTIAL_DIAMETERS * diameter:
        return None
    margin = (end - start) * (1 if any(is_open) else 0.5)  # from half its depth to its shoulder
    anchors = []
    for beyond, at_junction in zip((start - arc, arc - end), is_open, strict=True):
        if at_junction:
            continue
        gap = margin if any(is_open) else min(margin, beyond.max() / 2)
        healthy = (beyond >= gap) & (beyond <= gap + max(_REFERENCE_DIAMETERS * diameter, 2 * margin))
        if not healthy.any() or (any(is_open) and beyond.max() < gap + max(margin, 2 * diameter)):
            return None
        anchors.append((np.median(arc[healthy]), np.median(profile[healthy])))
    if not anchors:
        return None
    places, levels = np.transpose(anchors)
    course = np.interp(arc, places, levels).clip(max=levels.min() + _TAPER * abs(levels.min()))
    depth = course[bottom] - profile[bottom]
    return course if depth > noise and levels.min() - profile[bottom] > max(depth / 3, 0.75 * noise) else None
