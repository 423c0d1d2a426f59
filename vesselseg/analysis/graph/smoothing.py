"""Smoothing along the segments of a graph whose points are evenly spaced."""

import numpy as np
from scipy.linalg import solveh_banded

from vesselseg.analysis.graph.structure import Graph

_SAMPLES = 7  # of the values on each side of a point, its own included


def smooth_along(
    graph: Graph, values: np.ndarray, reach: np.ndarray, weights: np.ndarray | None = None, *, order: int = 2
) -> np.ndarray:
    """Whittaker's smoother on `values` (N,) or (N, D), over `reach` (N,) points, in one banded solve.

    Order 2 keeps slopes and hardly shortens a bend. Order 1 reaches half as far and never overshoots.
    """
    stencil = np.diff(np.eye(order + 1), order, axis=0)[0]
    count = len(values) - order
    in_one_segment = graph.segments[order:] == graph.segments[:count]
    stiffness = (reach[order:] * order / 2) ** (2 * order) * in_one_segment
    weights = np.ones(len(values)) if weights is None else weights
    bands = np.zeros((order + 1, len(values)))
    bands[0] = weights
    for row, column in zip(*np.tril_indices(order + 1), strict=True):
        bands[row - column, column : column + count] += stiffness * stencil[row] * stencil[column]
    return solveh_banded(bands, (values.T * weights).T, lower=True)


def without_ringing(graph: Graph, filtered: np.ndarray, values: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """`filtered` (N,), kept to the range that the unfiltered `values` have within `reach` (N,) points.

    A filter overshoots beside a step, which would read as a dip and a peak. Only a dip or peak that `values`
    have themselves may grow, by half its depth under the lower of its two rims.
    """
    offsets = np.rint(np.linspace(0, 1, _SAMPLES)[:, None] * reach).astype(np.intp)
    places = np.arange(len(values)) + np.stack([-offsets, offsets])
    sides = values[places.clip(graph.firsts[graph.segments], graph.lasts[graph.segments])]
    lows, highs = sides.min(axis=1), sides.max(axis=1)
    depths, heights = highs.min(axis=0) - values, values - lows.max(axis=0)
    return filtered.clip(lows.min(axis=0) - depths / 2, highs.max(axis=0) + heights / 2)


def known_neighbours(graph: Graph, is_known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each point, the last known point up to it in its segment, and the first one from it on.

    Where one side has none, the other stands in. Where both have none, both are the point itself.
    """
    own = np.arange(len(is_known))
    before = np.maximum.accumulate(np.where(is_known, own, -1))
    after = np.minimum.accumulate(np.where(is_known, own, len(own))[::-1])[::-1]
    has_before, has_after = before >= graph.firsts[graph.segments], after <= graph.lasts[graph.segments]
    before = np.where(has_before, before, np.where(has_after, after, own))
    return before, np.where(has_after, after, before)


def fill_along(graph: Graph, values: np.ndarray, is_known: np.ndarray) -> np.ndarray:
    """`values` (N,), with the unknown ones interpolated from the known ones of their segment, if any."""
    before, after = known_neighbours(graph, is_known)
    share = ((np.arange(len(values)) - before) / (after - before).clip(min=1)).clip(0, 1)
    return values[before] + share * (values[after] - values[before])
