"""Steps on many rows at once, which stand in for loops over voxels, segments and ends."""

from typing import Literal

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from vesselseg.batch import usable_cores

_PLACES_PER_THREAD = 20_000


def dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Of vectors (..., 3), pair by pair."""
    return np.einsum("...i,...i->...", first, second)


def norm(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(dot(vectors, vectors))


def unit(vectors: np.ndarray) -> np.ndarray:
    """Vectors (..., 3) scaled to length 1. A null vector stays null."""
    lengths = norm(vectors)
    return vectors / np.where(lengths > 0, lengths, 1)[..., None]


def ranges(firsts: np.ndarray | int, counts: np.ndarray) -> np.ndarray:
    """The `counts` integers from each of `firsts` on, in one array.

    >>> ranges(np.array([7, 2]), np.array([2, 3])).tolist()
    [7, 8, 2, 3, 4]
    """
    return np.arange(counts.sum()) + np.repeat(firsts - (counts.cumsum() - counts), counts)


def distinct(keys: np.ndarray, *, kind: Literal["stable"] | None = None) -> np.ndarray:
    """`np.unique` by sorting, which for integers is many times faster. "stable" suits a few sorted runs."""
    ordered = np.sort(keys, axis=None, kind=kind)
    return np.concatenate([ordered[:1], ordered[1:].compress(ordered[1:] != ordered[:-1])])


def sums_by(groups: np.ndarray, vectors: np.ndarray, count: int) -> np.ndarray:
    """The sum (count, D) of the `vectors` (N, D) in each group."""
    return np.stack([np.bincount(groups, column, count) for column in vectors.T], axis=1)


def means_by(groups: np.ndarray, vectors: np.ndarray, count: int) -> np.ndarray:
    """The mean (count, D) of the `vectors` (N, D) in each group, or 0 if it has none."""
    return sums_by(groups, vectors, count) / np.bincount(groups, minlength=count).clip(min=1)[:, None]


def maxima_by(groups: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """The largest of the `values` in each group, and at least 0."""
    largest = np.zeros(count)
    np.maximum.at(largest, groups, values)
    return largest


def medians_by(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The median of the `values` in each group. No group is empty."""
    ordered, counts = values[np.lexsort((values, groups))], np.bincount(groups)
    firsts = counts.cumsum() - counts
    return (ordered[firsts + (counts - 1) // 2] + ordered[firsts + counts // 2]) / 2


def ranks_by(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The place from 0 of each value among those of its group, from the lowest up."""
    order = np.lexsort((values, groups))
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return ranks


def modes_by(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The commonest of the whole `values` in each group, or the lowest of those that tie."""
    span = int(values.max(initial=0)) + 1
    pairs, counts = np.unique(groups * span + values, return_counts=True)
    return pairs[ranks_by(pairs // span, -counts) == 0] % span


def linked_groups(links: np.ndarray, count: int) -> np.ndarray:
    """A group number from 0 for each of `count` items, given the pairs (N, 2) that belong together."""
    matrix = coo_array((np.ones(len(links)), tuple(links.T)), shape=(count, count))
    return connected_components(matrix, directed=False)[1]


def quick_tree(coordinates: np.ndarray) -> KDTree:
    """A k-d tree that is fast to build, for few queries a point."""
    return KDTree(coordinates, leafsize=24, balanced_tree=False, compact_nodes=False)


def nearest(tree: KDTree, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each place, the distance to the tree's nearest point and that point's number."""
    return tree.query(places, workers=min(len(places) // _PLACES_PER_THREAD + 1, usable_cores()))
