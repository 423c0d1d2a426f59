"""Take out of a traced graph what thinning made of bumps, pinholes and crossings. Pieces are never lost."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from vesselseg.analysis.graph.structure import Graph
from vesselseg.analysis.graph.tracing import fuse
from vesselseg.analysis.sparse.arrays import norm, ranks_by, unit

HalfWidths = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]  # `rays.half_widths` of one mask

SPUR_RATIO = 1.0
# Tuned on the horns, cut ends and short branches of benchmarks/measure.py. Lengths are in a twig's own half
# widths. A tube that sticks out by `_STUB_LENGTH` is a branch, however wide its parent is. A twig that is
# `_FLANGE` times as wide as thick, like the rim of a cut end, must stick out by `_FLANGE_LENGTH`.
_STUB_LENGTH = 3
_FLANGE, _FLANGE_LENGTH = 2, 1.5
_TRUNK = 0.7  # of a junction's radius: an arm that keeps it is the wide vessel itself


def prune(
    graph: Graph, voxel: float, *, spur_ratio: float = SPUR_RATIO, half_widths: HalfWidths | None = None
) -> Graph:
    """Remove spurs and loops with no real hole. `voxel` is the size of a voxel in mm.

    A spur ends less than `spur_ratio` radii of its parent, and a voxel, beyond the parent's wall. With
    `half_widths`, the twig's own width bounds that radius from both sides.
    """
    while True:
        kept = graph.without(_tight_loops(graph, voxel))
        kept = kept.without(_spurs(kept, voxel, spur_ratio, half_widths))
        if len(kept) == len(graph):
            return graph
        graph = fuse(kept)


def _spurs(graph: Graph, voxel: float, spur_ratio: float, half_widths: HalfWidths | None) -> np.ndarray:
    """Where all arms of a node are spurs, the two whose walls get furthest from it stay."""
    degrees = graph.degrees
    arms = np.flatnonzero((degrees > 2) & (degrees[np.arange(len(degrees)) ^ 1] == 1))
    twigs = graph.arms(arms)
    reaches = norm(twigs.points - twigs.points[twigs.firsts[twigs.segments]]) + twigs.radii
    reaches = np.maximum.reduceat(reaches, twigs.firsts)
    parents = twigs.radii[twigs.firsts]
    scales = _twig_scales(twigs, reaches - parents, voxel, half_widths) if half_widths else parents
    short = reaches < parents + spur_ratio * scales + voxel
    short &= ~_ends_trunk(graph, arms, short, reaches) | (scales > parents)  # a flange is no trunk
    arms, reaches = arms[short], reaches[short]
    nodes = graph.arm_nodes[arms]
    has_parent = np.bincount(nodes)[nodes] < degrees[arms]
    return arms[has_parent | (ranks_by(nodes, -reaches) >= 2)] // 2


def _twig_scales(twigs: Graph, lengths: np.ndarray, voxel: float, half_widths: HalfWidths) -> np.ndarray:
    """How far each twig must stick out of its parent, given the `lengths` by which it does."""
    parents, tips, lengths = twigs.radii[twigs.firsts], twigs.radii[twigs.lasts], lengths.clip(min=0)
    (behind, _), (here, radii), (ahead, _) = (
        twigs.along(np.arange(len(twigs)), twigs.lengths - np.maximum(share * lengths - tips, least * voxel))
        for share, least in ((1, 2), (0.6, 0), (0.2, 0))
    )
    own = half_widths(here, unit(ahead - behind), 2 * (parents + lengths))
    is_flange = own > _FLANGE * radii
    return np.maximum(np.minimum(parents, _STUB_LENGTH * own), _FLANGE_LENGTH * own * is_flange)


def _ends_trunk(graph: Graph, twigs: np.ndarray, short: np.ndarray, reaches: np.ndarray) -> np.ndarray:
    """Which of the arms `twigs` carry a wide vessel on, past a much thinner branch that is not `short`."""
    arms = graph.arms(np.arange(2 * len(graph)))
    parents, every = arms.radii[arms.firsts], np.arange(len(arms))
    is_wide = (arms.lengths >= _TRUNK * parents) & (arms.along(every, parents)[1] >= _TRUNK * parents)
    is_thin = np.minimum(*(arms.along(every, reach * parents)[1] for reach in (1.5, 3))) < parents / 3
    is_thin[twigs[short]] = False
    is_wide &= ~is_thin & np.isin(graph.arm_nodes, graph.arm_nodes[is_thin])
    furthest = np.full(len(arms), np.inf)
    furthest[twigs[short]] = reaches[short]
    return (is_wide & (ranks_by(graph.arm_nodes, np.where(is_wide, -furthest, 0)) < 2))[twigs]


def _tight_loops(graph: Graph, voxel: float) -> np.ndarray:
    """The longer segment of each loop of one or two that is too short to go round a hole two voxels wide."""
    low, high = np.sort(graph.nodes, axis=1).T
    between = low * (high.max(initial=0) + 1) + high
    ranks = ranks_by(between, graph.lengths)
    longer = np.flatnonzero((ranks == (low != high)) & (graph.degrees[::2] != 2))
    shortest = np.flatnonzero(ranks == 0)
    shortest = shortest[np.argsort(between[shortest])]
    shorter = shortest[np.searchsorted(between[shortest], between[longer])]
    lengths = graph.lengths[longer] + graph.lengths[shorter] * (longer != shorter)
    radii = graph.mean_radii * graph.counts
    radii = (radii[longer] + radii[shorter]) / (graph.counts[longer] + graph.counts[shorter])
    return longer[lengths < 2 * np.pi * (radii + voxel)]


def merge_junctions(graph: Graph, voxel: float) -> Graph:
    """Make one branch point of two that lie within a radius of each other, as at a crossing.

    Any other short link between the two then closes on itself, and goes too.
    """
    while len(links := _short_links(graph)):
        link_at = np.full(graph.nodes.max() + 1, -1)
        link_at[graph.nodes[links]] = links[:, None]
        moved = np.flatnonzero(link_at[graph.arm_nodes] >= 0)
        onto = link_at[graph.arm_nodes[moved]]
        nodes, points = graph.arm_nodes.copy(), graph.points.copy()
        nodes[moved] = graph.nodes[onto, 0]
        points[graph.arm_points[moved]] = (points[graph.firsts[onto]] + points[graph.lasts[onto]]) / 2
        graph = replace(graph, nodes=nodes.reshape(-1, 2), points=points).without(links)
    graph = fuse(graph)
    while len(loops := _collapsed_loops(graph, voxel)):
        graph = fuse(graph.without(loops))
    return graph


def _collapsed_loops(graph: Graph, voxel: float) -> np.ndarray:
    """Segments that come back to their branch point too soon to have gone round a hole.

    Of a piece that has nothing else, the longest stays.
    """
    starts, ends = graph.nodes.T
    loops = np.flatnonzero((starts == ends) & (graph.lengths < 2 * np.pi * graph.mean_radii.clip(min=voxel)))
    return loops[2 * (ranks_by(starts[loops], graph.lengths[loops]) + 1) < graph.degrees[2 * loops]]


def _short_links(graph: Graph) -> np.ndarray:
    """Segments between two branch points that are shorter than their radius. No two of them meet."""
    is_link = (graph.degrees.reshape(-1, 2) > 2).all(axis=1) & (graph.nodes[:, 0] != graph.nodes[:, 1])
    links = np.flatnonzero(is_link & (graph.lengths < graph.greatest_radii))
    links = links[np.argsort(graph.lengths[links])]
    ranks = ranks_by(graph.nodes[links].ravel(), np.arange(2 * len(links)))
    return links[~ranks.reshape(-1, 2).any(axis=1)]
