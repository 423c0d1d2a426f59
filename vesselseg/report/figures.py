"""The numbers that the report gives for each case."""

import math
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

from vesselseg.analysis.measurements.tables import Measurement, measure_mask
from vesselseg.analysis.metrics.scores import Scores, score_pair
from vesselseg.analysis.sparse.pieces import label_pieces
from vesselseg.analysis.sparse.voxels import VoxelSet, nonzero_points
from vesselseg.geometry.grid import Grid
from vesselseg.io.classes import Labels
from vesselseg.io.labels import count_classes
from vesselseg.io.scans import Scan
from vesselseg.report.scene import class_name, is_vessel

FLOODED = 0.5  # of the scan: such a mask is no vessel tree, and tracing it would take minutes
SCORES = ("Dice", "clDice", "NSD", "sensitivity", "precision", "HD95_mm")


@dataclass(frozen=True)
class Figures:
    """The figures of one mask. What is undefined is NaN.

    Attributes
    ----------
    volume_mm3, length_mm, pieces : float
        As `measure` gives them, with all classes as one.
    inner_pieces : float
        The pieces that do not touch the scan's edge.
    share : float
        Of the scan's voxels that are vessel, from 0 to 1.
    classes : tuple of str
        The names of the classes that the mask holds.
    by_class : dict or None
        By class name, the scores of `evaluate`. None without a reference.
    """

    volume_mm3: float
    length_mm: float
    pieces: float
    inner_pieces: float
    share: float
    classes: tuple[str, ...]
    by_class: dict[str, Scores] | None = field(default=None, repr=False)

    @property
    def scan_mm3(self) -> float:
        """The scan's volume, for a mask that is not empty."""
        return self.volume_mm3 / self.share

    def score(self, name: str) -> float:
        """One of `score_pair`'s scores, as the mean over the classes for which it is defined."""
        defined = [scores[name] for scores in (self.by_class or {}).values() if not math.isnan(scores[name])]
        return fmean(defined) if defined else math.nan


def measure_vessels(grid: Grid, mask: np.ndarray, labels: Labels | None) -> Measurement | None:
    """None for a mask that floods the scan."""
    share = np.count_nonzero(is_vessel(mask, labels.ignore if labels else None)) / mask.size
    return measure_mask(Scan(mask, grid), labels=labels) if share <= FLOODED else None


def figures_of(
    grid: Grid,
    mask: np.ndarray,
    reference: np.ndarray | None,
    labels: Labels | None,
    measurement: Measurement | None,
) -> Figures:
    """The mask's sizes with all its classes as one, and its scores class by class."""
    ignore = labels.ignore if labels else None
    counts = {value: count for value, count in count_classes(mask).items() if value != ignore}
    count = sum(counts.values())
    share, length, pieces, inner = count / mask.size, math.nan, math.nan, math.nan
    if measurement:
        length, pieces = measurement.summary["length_mm"], measurement.summary["pieces"]
        inner = _count_inner_pieces(is_vessel(mask, ignore))
    classes = tuple(class_name(value, labels) for value in counts)
    by_class = None
    if reference is not None:
        ignored = None if ignore is None else reference == ignore
        scores = score_pair(reference, mask, grid.affine, ignored=ignored)
        by_class = {class_name(value, labels): scores[value] for value in scores if value != ignore}
    return Figures(count * grid.voxel_volume, length, pieces, inner, share, classes, by_class)


def _count_inner_pieces(vessels: np.ndarray) -> int:
    voxels = VoxelSet(nonzero_points(vessels))
    points, pieces = voxels.points(), label_pieces(voxels)
    at_edge = ((points == 0) | (points == np.subtract(vessels.shape, 1))).any(axis=1)
    return int(pieces.max(initial=-1)) + 1 - len(np.unique(pieces[at_edge]))
