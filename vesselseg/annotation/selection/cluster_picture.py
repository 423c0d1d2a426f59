"""The picture of the clustered distance matrix."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from vesselseg.annotation.selection.clustering import Clustering
from vesselseg.io.files import atomic_path

_MOST_NAMES = 40
_LONGEST_NAME = 24


def draw_clusters(
    path: Path, cases: Sequence[str], quantiles: np.ndarray, distances: np.ndarray, clustering: Clustering
) -> None:
    """The matrix in the clusters' order, and beside it each scan's intensities in its cluster's colour."""
    figure = Figure(figsize=(12, 6))
    margins = {"left": 0.15, "right": 0.98, "bottom": 0.09, "top": 0.93}  # a layout engine would draw twice
    matrix, curves = figure.subplots(1, 2, width_ratios=(3, 2), gridspec_kw=margins)
    order = clustering.order
    image = matrix.imshow(distances[np.ix_(order, order)], cmap="Greys_r", vmin=0, interpolation="nearest")
    figure.colorbar(image, label="histogram distance", shrink=0.8)
    matrix.set(title=f"{len(cases)} scans, ordered by Ward's method", xticks=[], yticks=[])
    if len(cases) <= _MOST_NAMES:
        names = [ascii(cases[index])[1:-1][-_LONGEST_NAME:] for index in order]  # the font lacks many scripts
        matrix.set_yticks(range(len(cases)), names, fontsize=8, parse_math=False)
    start = -0.5
    for index, size in enumerate(np.bincount(clustering.numbers)[1:]):
        colour, label = f"C{index % 10}", f"cluster {index + 1} ({size})"
        matrix.add_patch(Rectangle((start, start), size, size, fill=False, color=colour, linewidth=3))
        members = quantiles[clustering.numbers == index + 1, 1:-1]
        lines = curves.plot(members.T, np.linspace(0, 1, quantiles.shape[1])[1:-1], color=colour, alpha=0.6)
        lines[0].set_label(label)
        start += size
    curves.set(title="Cumulative histograms", xlabel="intensity", ylabel="share of voxels")
    curves.legend(loc="lower right")
    with atomic_path(path) as partial:
        figure.savefig(partial, dpi=100, format="png")
