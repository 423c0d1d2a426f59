"""Stenoses that fill a segment from one branch point to the next, and so have no healthy part within it."""

import numpy as np

from vesselseg.analysis.graph.structure import Graph
from vesselseg.analysis.lumen.sections import Sections
from vesselseg.analysis.sparse.arrays import dot, linked_groups, medians_by, ranks_by

# Round figures, checked for false finds on label maps of brain and liver.
_NARROW = 0.8  # of the vessels at both ends: a segment that is wider than this is not narrowed
_STRAIGHT_ON = np.cos(np.radians(45))  # a vessel that turns further at a branch point may be another one
_MOST_SEGMENTS = 4  # that one narrowing is followed through, each way
_REFERENCE_DIAMETERS = 4  # the length over which a neighbour's diameter is taken
_LEAST_DIAMETERS = 2  # a shorter neighbour may be two vessels that touch


def narrow_segments(
    graph: Graph, sections: Sections, noises: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The segments that are narrower than the widest vessels at both their ends, by more than the noise.

    Gives the narrowest point of each, the diameter of the narrower of those two vessels, and whether that
    is a sound reference. A segment that turns off at an end, or lies in a loop, may be thin by nature.
    """
    arms = graph.arms(np.arange(2 * len(graph)))
    points = graph.points_of_arms(np.arange(len(arms)))
    measured, diameters = sections.measured[points], sections.diameters[points]
    own = _medians(arms, diameters, measured)
    near = _medians(arms, diameters, measured & (arms.arc <= (_REFERENCE_DIAMETERS + 1) * own[arms.segments]))
    onward = _widest_other(graph, np.where(near > 0, near, 2 * arms.mean_radii))
    headings = arms.headings(6 * graph.node_radii)
    is_straight = -dot(headings, headings[onward]) > _STRAIGHT_ON

    is_long = np.bincount(arms.segments, arms.shares * measured) >= _LEAST_DIAMETERS * near

    references, is_reliable = np.zeros(len(arms)), np.ones(len(arms), bool)
    seekers = at = np.flatnonzero(own > 0)
    for _ in range(_MOST_SEGMENTS):
        seekers, at = seekers[graph.degrees[at] > 2], at[graph.degrees[at] > 2]
        is_reliable[seekers] &= is_straight[at]
        is_found = _NARROW * near[onward[at]] > own[seekers]
        references[seekers[is_found]] = near[onward[at[is_found]]]
        is_reliable[seekers[is_found]] &= is_long[onward[at[is_found]]]
        goes_on = ~is_found & is_straight[at]
        seekers, at = seekers[goes_on], onward[at[goes_on]] ^ 1

    references = np.minimum(references[::2], references[1::2])
    bottoms = ranks_by(graph.segments, np.where(sections.measured, sections.diameters, np.inf)) == 0
    bottoms = np.flatnonzero(bottoms)
    is_narrow = (references - own[::2] > noises[bottoms]) & (graph.nodes[:, 0] != graph.nodes[:, 1])
    is_sound = is_narrow & is_reliable[::2] & is_reliable[1::2]
    is_sound[is_sound] = ~_in_loops(graph, is_sound)
    return bottoms[is_narrow], references[is_narrow], is_sound[is_narrow]


def _in_loops(graph: Graph, chosen: np.ndarray) -> np.ndarray:
    """For each of the few `chosen` segments, whether another way joins its nodes."""
    groups = linked_groups(graph.nodes[~chosen], graph.nodes.max(initial=0) + 1)
    links = np.unique(groups[graph.nodes[chosen]], return_inverse=True)[1].reshape(-1, 2)
    rests = (linked_groups(np.delete(links, number, axis=0), links.size) for number in range(len(links)))
    return np.array([rest[start] == rest[end] for rest, (start, end) in zip(rests, links, strict=True)], bool)


def _medians(arms: Graph, values: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """For each arm the median of its `chosen` values, or 0 if it has none."""
    medians = np.zeros(len(arms))
    present, groups = np.unique(arms.segments[chosen], return_inverse=True)
    medians[present] = medians_by(groups, values[chosen])
    return medians


def _widest_other(graph: Graph, widths: np.ndarray) -> np.ndarray:
    """For each arm, the widest of the other arms at its node. It means nothing at a free end."""
    ranks = ranks_by(graph.arm_nodes, -widths)
    best = np.zeros((2, graph.nodes.max(initial=0) + 1), np.intp)
    best[ranks[ranks < 2], graph.arm_nodes[ranks < 2]] = np.flatnonzero(ranks < 2)
    return best[(ranks == 0).astype(np.intp), graph.arm_nodes]
