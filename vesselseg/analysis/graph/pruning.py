"""Take out of a traced graph what thinning made of bumps, pinholes and crossings. Pieces are never lost."""

from dataclasses import replace

import numpy as np

from vesselseg.analysis.graph.structure import Graph
from vesselseg.analysis.graph.tracing import fuse
from vesselseg.analysis.sparse.arrays import norm, ranks_by

SPUR_RATIO = 1.0


def prune(graph: Graph, voxel: float, *, spur_ratio: float = SPUR_RATIO) -> Graph:
    """Remove spurs and loops with no real hole. `voxel` is the size of a voxel in mm.

    A spur ends less than `spur_ratio` radii of its parent, and a voxel, beyond the parent's wall.
    """
    while True:
        kept = graph.without(_tight_loops(graph, voxel))
        kept = kept.without(_spurs(kept, voxel, spur_ratio))
        if len(kept) == len(graph):
            return graph
        graph = fuse(kept)


def _spurs(graph: Graph, voxel: float, spur_ratio: float) -> np.ndarray:
    """Where all arms of a node are spurs, the two whose walls get furthest from it stay."""
    degrees = graph.degrees
    arms = np.flatnonzero((degrees > 2) & (degrees[np.arange(len(degrees)) ^ 1] == 1))
    twigs = graph.arms(arms)
    reaches = norm(twigs.points - twigs.points[twigs.firsts[twigs.segments]]) + twigs.radii
    reaches = np.maximum.reduceat(reaches, twigs.firsts)
    short = reaches < (1 + spur_ratio) * twigs.radii[twigs.firsts] + voxel
    arms, reaches = arms[short], reaches[short]
    nodes = graph.arm_nodes[arms]
    has_parent = np.bincount(nodes)[nodes] < degrees[arms]
    return arms[has_parent | (ranks_by(nodes, -reaches) >= 2)] // 2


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


def merge_junctions(graph: Graph) -> Graph:
    """Make one branch point of two that lie within a radius of each other, as at a crossing."""
    while len(links := _short_links(graph)):
        link_at = np.full(graph.nodes.max() + 1, -1)
        link_at[graph.nodes[links]] = links[:, None]
        moved = np.flatnonzero(link_at[graph.arm_nodes] >= 0)
        onto = link_at[graph.arm_nodes[moved]]
        nodes, points = graph.arm_nodes.copy(), graph.points.copy()
        nodes[moved] = graph.nodes[onto, 0]
        points[graph.arm_points[moved]] = (points[graph.firsts[onto]] + points[graph.lasts[onto]]) / 2
        graph = replace(graph, nodes=nodes.reshape(-1, 2), points=points).without(links)
    return graph


def _short_links(graph: Graph) -> np.ndarray:
    """Segments between two branch points that are shorter than their radius. No two of them meet."""
    is_link = (graph.degrees.reshape(-1, 2) > 2).all(axis=1) & (graph.nodes[:, 0] != graph.nodes[:, 1])
    links = np.flatnonzero(is_link & (graph.lengths < graph.greatest_radii))
    links = links[np.argsort(graph.lengths[links])]
    ranks = ranks_by(graph.nodes[links].ravel(), np.arange(2 * len(links)))
    return links[~ranks.reshape(-1, 2).any(axis=1)]
