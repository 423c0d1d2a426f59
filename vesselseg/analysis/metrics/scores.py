"""Score one predicted label map against its reference, class by class."""

from collections.abc import Iterable
from math import nan, prod

import numpy as np

from vesselseg.analysis.metrics.surface_distances import (
    Surface,
    area_weighted_nsd,
    one_sided_distance_in_voxels,
    surface_scores,
)
from vesselseg.analysis.sparse.arrays import distinct
from vesselseg.analysis.sparse.pieces import count_pieces
from vesselseg.analysis.sparse.thinning import thin, thin_like_lee
from vesselseg.analysis.sparse.voxels import VoxelSet, nonzero_points
from vesselseg.errors import InputError
from vesselseg.geometry.grid import Grid

Scores = dict[str, float]

METRICS = (
    *("Dice", "IoU", "sensitivity", "precision", "specificity", "accuracy"),
    *("NSD", "ASSD_mm", "HD95_mm", "AHD_mm", "clDice", "piece_error", "NSD_DiCo", "ASD_DiCo_voxels"),
)
COUNTS = ("TP", "FP", "FN", "TN", "n_pred", "n_ref", "pieces_pred", "pieces_ref")


def default_tolerance(grid: Grid) -> float:
    """The NSD's tolerance: 1 mm. In microscopy, which that would span, it is the voxel's longest edge."""
    return max(grid.spacing) if grid.is_microscopic else 1.0


def score_pair(
    reference: np.ndarray,
    prediction: np.ndarray,
    affine: np.ndarray,
    *,
    classes: Iterable[int] | None = None,
    ignored: np.ndarray | None = None,
    tolerance_mm: float | None = None,
) -> dict[int, Scores]:
    """Score a predicted label map against its reference, class by class.

    Parameters
    ----------
    reference, prediction : (I, J, K) ndarray
        Class numbers, with 0 for the background.
    affine : (4, 4) ndarray
        From array indices to patient coordinates in mm.
    classes : iterable of int, optional
        The class numbers to score. The default is those in either map.
    ignored : (I, J, K) ndarray of bool, optional
        True where a voxel counts for nothing.
    tolerance_mm : float, optional
        Of the normalised surface Dice. The default is 1 mm, or one voxel in microscopy.

    Returns
    -------
    dict
        By class number, a dict with the `METRICS` and `COUNTS` of docs/evaluate.md. Undefined ones are NaN.

    Examples
    --------
    >>> reference = np.ones((4, 4, 4), np.uint8)
    >>> score_pair(reference, reference, np.eye(4))[1]["Dice"]
    1.0
    """
    shapes = [array.shape for array in (reference, prediction, ignored) if array is not None]
    if len(set(shapes)) > 1 or reference.ndim != 3:
        raise InputError(f"The arrays to score must be 3D and of one shape, but have the shapes {shapes}.")
    grid = Grid(reference.shape, affine)
    scored = prod(grid.shape) - (0 if ignored is None else int(np.count_nonzero(ignored)))
    references, predictions = (_points_by_class(labels, ignored) for labels in (reference, prediction))
    tolerance = default_tolerance(grid) if tolerance_mm is None else tolerance_mm
    nothing = np.zeros((0, 3), np.intp)
    return {
        value: _score_class(
            references.get(value, nothing), predictions.get(value, nothing), grid, scored, tolerance
        )
        for value in (sorted(references.keys() | predictions.keys()) if classes is None else classes)
    }


def absent_class(scored: int) -> Scores:
    """The scores of a class that is in neither mask, among `scored` voxels: all metrics are undefined."""
    return dict.fromkeys(METRICS, nan) | dict.fromkeys(COUNTS, 0) | {"TN": scored}


def _points_by_class(labels: np.ndarray, ignored: np.ndarray | None) -> dict[int, np.ndarray]:
    points = nonzero_points(labels)
    if ignored is not None:
        points = points[ignored[tuple(points.T)] == 0]
    values = labels[tuple(points.T)]
    return {int(value): points.T.compress(values == value, axis=1).T for value in distinct(values)}


def _score_class(
    reference_points: np.ndarray, predicted_points: np.ndarray, grid: Grid, scored: int, tolerance: float
) -> Scores:
    scores = absent_class(scored)
    if not len(reference_points) and not len(predicted_points):
        return scores
    reference, prediction = VoxelSet(reference_points), VoxelSet(predicted_points)
    scores |= overlap_scores(reference, prediction, scored) | _piece_scores(reference, prediction)
    if not len(reference) or not len(prediction):
        return scores | _worst_scores(grid)
    surfaces = Surface(reference), Surface(prediction)
    return {
        **scores,
        **surface_scores(*surfaces, grid.affine[:3, :3], tolerance),
        "clDice": centreline_dice(reference, prediction, grid),
        "NSD_DiCo": area_weighted_nsd(reference, prediction),
        "ASD_DiCo_voxels": one_sided_distance_in_voxels(*surfaces),
    }


def _share(part: float, whole: float) -> float:
    return part / whole if whole else nan


def overlap_scores(reference: VoxelSet, prediction: VoxelSet, scored: int) -> Scores:
    """All that follows from counting voxels, of which `scored` are not ignored."""
    hits = int(reference.holds(prediction.points()).sum())
    false, missed = len(prediction) - hits, len(reference) - hits
    rest = scored - hits - false - missed
    return {
        "Dice": _share(2 * hits, len(reference) + len(prediction)),
        "IoU": _share(hits, hits + false + missed),
        "sensitivity": _share(hits, len(reference)),
        "precision": _share(hits, len(prediction)),
        "specificity": _share(rest, rest + false),
        "accuracy": _share(hits + rest, scored),
        **{"TP": hits, "FP": false, "FN": missed, "TN": rest},
        **{"n_pred": len(prediction), "n_ref": len(reference)},
    }


def _piece_scores(reference: VoxelSet, prediction: VoxelSet) -> Scores:
    true, found = count_pieces(reference), count_pieces(prediction)
    return {"piece_error": abs(found - true), "pieces_pred": found, "pieces_ref": true}


def _worst_scores(grid: Grid) -> Scores:
    """With one mask empty there is nothing to measure to, so distances are the scan's diagonal."""
    diagonal = float(np.linalg.norm(np.multiply(grid.shape, grid.spacing)))
    return {
        **dict.fromkeys(("NSD", "clDice", "NSD_DiCo"), 0.0),
        **dict.fromkeys(("ASSD_mm", "HD95_mm", "AHD_mm"), diagonal),
        "ASD_DiCo_voxels": float(np.linalg.norm(grid.shape)),
    }


def centreline_dice(reference: VoxelSet, prediction: VoxelSet, grid: Grid) -> float:
    """clDice (Shit et al. 2021) of two masks that are not empty, on scikit-image's skeletons."""
    sensitivity = prediction.holds(_published_skeleton(reference, grid)).mean()
    precision = reference.holds(_published_skeleton(prediction, grid)).mean()
    return float(2 * sensitivity * precision / (sensitivity + precision)) if sensitivity + precision else 0.0


def _published_skeleton(mask: VoxelSet, grid: Grid) -> np.ndarray:
    """Our own thinning stands in where Lee's leaves nothing, as it may of a tube of even width."""
    points = mask.points()
    skeleton = thin_like_lee(points, grid.shape)
    return skeleton if len(skeleton) else thin(points, grid.spacing)
