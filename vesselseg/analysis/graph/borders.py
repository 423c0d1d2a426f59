"""Cut the segments of a graph where their class changes."""

import numpy as np

from vesselseg.analysis.graph.smoothing import known_neighbours
from vesselseg.analysis.graph.structure import Graph
from vesselseg.analysis.sparse.arrays import maxima_by, ranks_by

_IN_JUNCTION = 0.001  # the weight of a stretch inside a junction, which has the widest vessel's class


def settled_classes(graph: Graph, classes: np.ndarray, voxel: float) -> np.ndarray:
    """The `classes` (N,) of the points, less the runs that are too short to be a vessel of their own.

    Those are the start of a branch inside its parent, and flicker along a ragged border: runs that have
    less than their diameter, or two voxels, outside the junctions.
    """
    begins = np.diff(classes, prepend=0) != 0
    begins[graph.firsts] = True
    runs = begins.cumsum() - 1
    margins = ((graph.node_radii + voxel / 2) * (graph.degrees > 2)).reshape(-1, 2)[graph.segments]
    in_junction = (graph.arc_from_ends < margins).any(axis=1)
    # Of a short link between two junctions, the middle tells the class.
    weights = np.where(in_junction, _IN_JUNCTION * graph.arc_from_ends.min(axis=1) / voxel, 1)
    lengths = np.bincount(runs, graph.shares * weights)
    least = 2 * maxima_by(runs, graph.radii, len(lengths)).clip(min=voxel)
    is_kept = (lengths >= least) | (ranks_by(graph.segments[begins], -lengths) == 0)
    before, after = known_neighbours(graph, is_kept[runs])
    own = np.arange(len(classes))
    return classes[np.where(own - before <= after - own, before, after)]


def split_at_borders(graph: Graph, classes: np.ndarray) -> tuple[Graph, np.ndarray]:
    """A graph with a node midway between any two points of a segment that differ in class.

    Also gives for each of its points the point of `graph` that it comes from, and whose class it has.
    """
    borders = np.flatnonzero((np.diff(classes) != 0) & (np.diff(graph.segments) == 0))
    sources = np.sort(np.concatenate([np.arange(len(classes)), borders, borders + 1]))
    closing = borders + 2 * np.arange(len(borders)) + 1  # the new last points. A new first one follows each
    points = graph.points[sources]
    points[closing] = points[closing + 1] = (graph.points[borders] + graph.points[borders + 1]) / 2
    firsts, lasts = np.searchsorted(sources, graph.firsts), np.searchsorted(sources, graph.lasts, "right") - 1
    node_at = np.full(len(sources), -1)
    node_at[firsts], node_at[lasts] = graph.nodes.T
    node_at[closing] = node_at[closing + 1] = graph.nodes.max(initial=0) + 1 + np.arange(len(borders))
    ends = np.flatnonzero(node_at >= 0).reshape(-1, 2)
    return Graph(node_at[ends], ends[:, 1] - ends[:, 0] + 1, points, graph.radii[sources]), sources
