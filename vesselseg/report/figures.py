"""The numbers that the report gives for each case."""

import math
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

from vesselseg.analysis.measurements.tables import measure_mask
from vesselseg.analysis.metrics.scores import Scores, score_pair
from vesselseg.geometry.grid import Grid
from vesselseg.io.classes import Labels
from vesselseg.io.labels import count_classes
from vesselseg.io.scans import Scan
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
    counts = {value: count for value, count in count_classes(mask).items() if value != ignore}
    count = sum(counts.values())
    share, length, pieces = count / mask.size, math.nan, math.nan
    if share <= FLOODED:
        summary = measure_mask(Scan(is_vessel(mask, ignore).view(np.uint8), grid)).summary
        length, pieces = summary["length_mm"], summary["pieces"]
    classes = tuple(class_name(value, labels) for value in counts)
    by_class = None
    if reference is not None:
        ignored = None if ignore is None else reference == ignore
        scores = score_pair(reference, mask, grid.affine, ignored=ignored)
        by_class = {class_name(value, labels): scores[value] for value in scores if value != ignore}
    return Figures(count * grid.voxel_volume, length, pieces, share, classes, by_class)
