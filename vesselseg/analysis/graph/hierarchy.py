"""A graph as seen from its roots: which way each segment runs, its parent and its order."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import dijkstra

from vesselseg.analysis.graph.structure import Graph
from vesselseg.analysis.sparse.arrays import nearest, quick_tree, ranks_by


def find_roots(graph: Graph, places: np.ndarray) -> np.ndarray:
    """The nodes nearest to `places` (M, 3), and in each other piece the free end of the widest vessel."""
    pieces = np.repeat(graph.pieces(), 2)
    nearness = graph.arc_from_ends[:, ::-1] + 1e-9 * graph.radii[:, None]  # to the start, and to the end
    widths = np.add.reduceat(nearness * graph.radii[:, None], graph.firsts) / np.add.reduceat(
        nearness, graph.firsts
    )
    widest = np.flatnonzero(ranks_by(pieces, -widths.ravel() * (graph.degrees == 1)) == 0)
    chosen = nearest(quick_tree(graph.points[graph.arm_points]), places)[1]
    return np.unique(graph.arm_nodes[np.append(chosen, widest[~np.isin(pieces[widest], pieces[chosen])])])


def hierarchy(graph: Graph, roots: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each segment: its arm that runs away from the roots, its parent or −1, and its branch order.

    Where loops offer a choice, a node is fed by the way of least resistance to flow. So a thin contact
    between two vessels does not turn either of them round.
    """
    radii = graph.mean_radii / graph.radii.max()
    resistances = (graph.lengths / graph.radii.max() + 1e-6) / radii**4
    count, (low, high) = graph.nodes.max() + 1, np.sort(graph.nodes, axis=1).T
    best = ranks_by(low * count + high, resistances) == 0
    links = coo_array((resistances[best], (low[best], high[best])), shape=(count, count)).tocsr()
    costs, before, _ = dijkstra(links, directed=False, indices=roots, min_only=True, return_predecessors=True)
    arms = 2 * np.arange(len(graph)) + (costs[graph.nodes[:, 1]] < costs[graph.nodes[:, 0]])
    starts, ends = graph.arm_nodes[arms], graph.arm_nodes[arms ^ 1]
    feeder = np.full(count, -1)
    feeds = np.flatnonzero(best & (before[ends] == starts))
    feeder[ends[feeds]] = feeds
    parents = feeder[starts]
    orders, above = ((graph.degrees[arms] > 2) & (parents >= 0)).astype(np.intp), parents
    while (has_more := above >= 0).any():  # each round doubles the stretch that is summed
        orders, above = orders + orders[above] * has_more, np.where(has_more, above[above], -1)
    return arms, parents, orders
