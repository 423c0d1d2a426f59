"""Grouping scans by their intensity histograms (HessNet paper, section 3.1)."""

from dataclasses import dataclass

import numpy as np

_LEVELS = np.linspace(0, 1, 257)
_SAMPLES = 200_000
# The only benchmark of the following is benchmarks/annotation.py, on phantoms.
_BINS = 24
_MOST_CLUSTERS = 8
_CLEAR_SILHOUETTE = 0.25  # a split that scores less is no split
_SAME_DISTANCE = 0.15  # histograms this close differ by anatomy and noise alone


@dataclass(frozen=True)
class Clustering:
    numbers: np.ndarray  # each scan's cluster, from 1 for the largest
    order: np.ndarray  # of the scans, such that alike ones are neighbours


def intensity_quantiles(voxels: np.ndarray) -> np.ndarray:
    """A scan's histogram in a form that needs no bins yet. Zeros and any lower filler are left out."""
    random = np.random.default_rng(0)
    sample = np.sort(
        voxels[tuple(random.integers(size, size=_SAMPLES) for size in voxels.shape)].astype(float)
    )
    kept = sample[(sample != 0) & (sample > sample[0])]
    kept = kept if len(kept) else sample
    return np.interp(_LEVELS * (len(kept) - 1), np.arange(len(kept)), kept)  # np.quantile, in far less time


def histograms(quantiles: np.ndarray) -> np.ndarray:
    """Normalised histograms (scans, bins) on shared bins.

    Each bin holds the same share of all scans together, so a scan on a far larger scale cannot squeeze the
    others into one.
    """
    edges = np.unique(np.quantile(quantiles, np.linspace(0, 1, _BINS + 1)[1:-1]))
    return np.diff([np.interp(edges, one, _LEVELS) for one in quantiles], prepend=0, append=1)


def histogram_distances(shares: np.ndarray) -> np.ndarray:
    """max|a − b| / max(max a, max b) for each pair. The paper omits the bars, and so is not symmetric."""
    peaks = shares.max(axis=1)
    return np.array([np.abs(shares - one).max(axis=1) for one in shares]) / np.maximum.outer(peaks, peaks)


def cluster_scans(distances: np.ndarray, count: int | None = None) -> Clustering:
    """Ward's method. With no `count`, the best-separated cut is taken, or none if no cut is clear."""
    from scipy.cluster import hierarchy

    scans = len(distances)
    if scans < 2:
        return Clustering(np.ones(scans, int), np.arange(scans))
    tree = hierarchy.linkage(distances[np.triu_indices(scans, 1)], "ward")
    if count is None:
        cuts = range(2, min(_MOST_CLUSTERS, scans - 1) + 1)
        scores = {cut: _silhouette(distances, hierarchy.fcluster(tree, cut, "maxclust")) for cut in cuts}
        scores[1] = _CLEAR_SILHOUETTE
        count = max(scores, key=scores.__getitem__)
    groups = hierarchy.fcluster(tree, count, "maxclust") - 1
    numbers = np.argsort(np.argsort(-np.bincount(groups), kind="stable"))[groups] + 1
    leaves = hierarchy.leaves_list(tree)
    return Clustering(numbers, leaves[np.argsort(numbers[leaves], kind="stable")])


def _silhouette(distances: np.ndarray, groups: np.ndarray) -> float:
    """The mean silhouette, where no cluster counts as tighter than scans of one kind are."""
    members = groups[:, None] == np.unique(groups)
    sums, sizes = distances @ members, members.sum(axis=0)
    companions = members @ sizes - 1
    own = np.maximum(sums[members] / np.maximum(companions, 1), _SAME_DISTANCE / 2)
    other = np.where(members, 1, sums / sizes).min(axis=1)
    return float(np.mean((other - own) / np.maximum(own, other) * (companions > 0))) * (len(sizes) > 1)
