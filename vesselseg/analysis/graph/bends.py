"""The curvature of centrelines, and the angles at which they branch."""

import numpy as np

from vesselseg.analysis.graph.structure import Graph
from vesselseg.analysis.sparse.arrays import dot, norm, ranks_by, unit

# Tuned on the helices and forks of benchmarks/measure.py: shorter spans let voxel steps through.
_CURVATURE_RADII, _CURVATURE_VOXELS = 1.5, 3  # to each side of a point, whichever is longer
_DIRECTION_RADII, _DIRECTION_VOXELS = 4, 6


def curvatures(graph: Graph, voxel: float) -> np.ndarray:
    """In 1/mm (N,), of the circle through each point and two others a span before and after it."""
    spans = (_CURVATURE_RADII * graph.mean_radii).clip(min=_CURVATURE_VOXELS * voxel)
    spans, lengths = np.minimum(spans, graph.lengths / 2)[graph.segments], graph.lengths[graph.segments]
    middles = graph.arc.clip(spans, lengths - spans)
    before, here, after = (graph.along(graph.segments, middles + side * spans)[0] for side in (-1, 0, 1))
    sides = norm(here - before) * norm(after - here) * norm(after - before)
    return 2 * norm(np.cross(here - before, after - here)) / np.where(sides > 0, sides, np.inf)


def branching_angles(graph: Graph, parents: np.ndarray, voxel: float) -> tuple[np.ndarray, np.ndarray]:
    """In degrees, for segments that run away from their root. NaN where there is no such angle.

    Gives for each segment its turn from its parent's direction, and for each node number the angle between
    the two widest segments that start there.
    """
    arms = graph.arms(np.arange(2 * len(graph)))
    near = np.minimum(graph.node_radii, arms.lengths / 3)
    far = near + (_DIRECTION_RADII * arms.radii[arms.firsts]).clip(min=_DIRECTION_VOXELS * voxel)
    every = np.arange(len(arms))
    directions = unit(arms.along(every, far)[0] - arms.along(every, near)[0])
    leaving, starts, branches = directions[::2], graph.nodes[:, 0], graph.degrees[::2] > 2
    turns = np.where(branches & (parents >= 0), _degrees(leaving, -directions[1::2][parents]), np.nan)
    ranks, between = ranks_by(starts, -graph.mean_radii), np.full(graph.nodes.max(initial=0) + 1, np.nan)
    widest, second = np.zeros(len(between), np.intp), np.flatnonzero(branches & (ranks == 1))
    widest[starts[ranks == 0]] = np.flatnonzero(ranks == 0)
    between[starts[second]] = _degrees(leaving[second], leaving[widest[starts[second]]])
    return turns, between


def _degrees(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.degrees(np.arccos(dot(first, second).clip(-1, 1)))
