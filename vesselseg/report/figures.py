"""The numbers that the report gives for each case."""

import math
from dataclasses import dataclass, field
from statistics import fmean

import cc3d
import numpy as np

from vesselseg.analysis.extraction import extract_graph
from vesselseg.analysis.metrics import Scores, score_pair
from vesselseg.analysis.voxels import VoxelSet, nonzero_points
from vesselseg.geometry.grid import Grid
from vesselseg.io.labels import Labels, count_classes
from vesselseg.report.scene import class_name, is_vessel

FLOODED = 0.5  # of the scan: such a mask is no vessel tree, and tracing it would take minutes
SCORES = ("Dice", "clDice", "sensitivity", "precision", "HD95_mm")


@dataclass(frozen=True)
class Figures:
    """Of one prediction. What is undefined is NaN."""

    volume_mm3: float
    length_mm: float
    pieces: float
    share: float  # of the scan's voxels
    classes: tuple[str, ...]  # the names of those that the mask holds
    by_class: dict[str, Scores] | None = field(default=None, repr=False)  # None without a reference

    def score(self, name: str) -> float:
        """One of `score_pair`'s scores, as the mean over the classes for which it is defined."""
        defined = [scores[name] for scores in (self.by_class or {}).values() if not math.isnan(scores[name])]
        return fmean(defined) if defined else math.nan


def figures_of(grid: Grid, mask: np.ndarray, reference: np.ndarray | None, labels: Labels | None) -> Figures:
    """Measure the mask with all its classes as one, and score it class by class."""
    ignore = labels.ignore if labels else None
    points = nonzero_points(is_vessel(mask, ignore))
    share = len(points) / mask.size
    length = math.nan if share > FLOODED else sum(segment.length for segment in extract_graph(points, grid))
    pieces = cc3d.connected_components(VoxelSet(points).box, return_N=True)[1]
    classes = tuple(class_name(value, labels) for value in count_classes(mask) if value != ignore)
    by_class = None
    if reference is not None:
        ignored = None if ignore is None else reference == ignore
        scores = score_pair(reference, mask, grid.affine, ignored=ignored)
        by_class = {class_name(value, labels): scores[value] for value in scores if value != ignore}
    return Figures(len(points) * grid.voxel_volume, length, pieces, share, classes, by_class)
