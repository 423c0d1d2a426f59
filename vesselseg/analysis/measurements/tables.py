"""The measurements of one mask, as tables."""

import math
import os
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from vesselseg.analysis.graph.pruning import SPUR_RATIO
from vesselseg.analysis.measurements.classes import read_classes, vessels_of
from vesselseg.analysis.measurements.columns import class_table, summarise, tabulate
from vesselseg.analysis.measurements.regions import region_table
from vesselseg.analysis.measurements.tree import trace_tree
from vesselseg.analysis.sparse.voxels import nonzero_points
from vesselseg.errors import InputError
from vesselseg.geometry.grid import Grid
from vesselseg.geometry.orientation import nearest_layout
from vesselseg.io.classes import Labels
from vesselseg.io.files import PathLike
from vesselseg.io.labels import as_labels, read_labels
from vesselseg.io.scans import Scan, as_scan


@dataclass(frozen=True, eq=False)
class Measurement:
    """The tables of one mask. docs/measure.md defines their columns.

    Lengths are in mm, and places in RAS+ patient coordinates. Segments, nodes and pieces count from 1.

    Attributes
    ----------
    summary : dict
        The figures of the whole mask.
    segments, nodes, classes : pandas.DataFrame
        A row for each.
    points : pandas.DataFrame
        A row for each point of each segment's centreline, with the cross-section there.
    regions : pandas.DataFrame or None
        A row for each region, if regions were given.
    """

    summary: dict[str, float]
    segments: pd.DataFrame
    nodes: pd.DataFrame
    points: pd.DataFrame
    classes: pd.DataFrame
    regions: pd.DataFrame | None = None


def measure_mask(
    mask: Any,
    affine: np.ndarray | None = None,
    *,
    scan: Any = None,
    regions: Any = None,
    labels: Labels | PathLike | None = None,
    classes: Collection[int | str] | None = None,
    roots: ArrayLike | None = None,
    spur_ratio: float = SPUR_RATIO,
) -> Measurement:
    """Measure the vessels of one mask, and write nothing.

    Classes are joined where one goes on as another or branches off it, and not where they only touch. The
    result does not depend on the order of the array's axes.

    Parameters
    ----------
    mask : path, nibabel or SimpleITK image, or (I, J, K) ndarray
        A binary mask or a map of class numbers.
    affine : (4, 4) ndarray, optional
        From array indices to RAS+ patient coordinates in mm. An array needs it, and nothing else takes it.
    scan : path, image or (I, J, K) ndarray, optional
        The scan that the mask was made from. Its grey values then give the diameters.
    regions : path, image or (I, J, K) ndarray, optional
        A map of region numbers on the mask's grid.
    labels : path, optional
        A dataset.json, which names the classes and the ignore label. For a mask given as a path, the
        default is the one beside it or beside its folder.
    classes : collection of int or str, optional
        Measure only the classes with these numbers or names.
    roots : (3,) or (M, 3) array_like, optional
        Places in RAS+ mm. Branch orders count from the nodes nearest to them, and in other pieces from the
        free end of the widest vessel.
    spur_ratio : float, optional
        Scales how far a twig must stick out of its parent to count as a branch.

    Returns
    -------
    Measurement

    Examples
    --------
    >>> bar = np.zeros((40, 5, 5), np.uint8)
    >>> bar[:, 1:4, 1:4] = 1
    >>> round(measure_mask(bar, np.eye(4)).summary["length_mm"])
    40
    """
    places = checked_options(roots, spur_ratio)
    stored, declared = read_classes(mask, affine, labels, needs_zero=classes is None)
    vessels = _in_standard_layout(vessels_of(stored, declared, classes))
    indices = nonzero_points(vessels.voxels)
    if isinstance(scan, np.ndarray) and scan.shape != stored.voxels.shape:
        raise InputError(f"The scan has the shape {scan.shape}, but the mask has {stored.voxels.shape}.")
    if scan is not None:
        scan = as_scan(scan, stored.grid.affine if isinstance(scan, np.ndarray) else None)
    region_map = None if regions is None else _region_map(regions, stored, declared)

    tree = trace_tree(vessels, indices, scan, places, spur_ratio)
    volumes = np.bincount(vessels.voxels[tuple(indices.T)]) * vessels.grid.voxel_volume
    names = {number: str(number) for number in np.flatnonzero(volumes).tolist()}
    names |= {number: name for name, number in declared.foreground.items()} if declared else {}
    segments, nodes, points = tabulate(tree, names, max(vessels.grid.spacing))
    return Measurement(
        summarise(segments, nodes, len(indices) * vessels.grid.voxel_volume, tree.specks),
        segments,
        nodes,
        points,
        class_table(segments, volumes, names),
        None if region_map is None else region_table(tree.graph, indices, region_map),
    )


def checked_options(roots: ArrayLike | None, spur_ratio: float) -> np.ndarray:
    """Refuse a bad value, and give the roots as an array (M, 3)."""
    if not 0 <= spur_ratio < math.inf:
        raise InputError(f"The spur ratio is a number from 0 up, not {spur_ratio}.")
    places = np.zeros((0, 3)) if roots is None else np.array(roots, float, ndmin=2)
    if places.shape[1:] != (3,) or not np.isfinite(places).all():
        raise InputError(f"A root is a place of three numbers in mm, not {places.tolist()}.")
    return places


def _in_standard_layout(scan: Scan) -> Scan:
    layout = nearest_layout(scan.grid.affine)
    voxels = layout.apply(scan.voxels)
    return Scan(voxels, Grid(voxels.shape, layout.apply_to_affine(scan.grid.affine, scan.grid.shape)))


def _region_map(regions: Any, mask: Scan, labels: Labels | None) -> Scan:
    """What nobody labelled is in no region, or it would dilute the densities."""
    read = partial(read_labels, needs_zero=False) if isinstance(regions, str | os.PathLike) else as_labels
    voxels = read(regions, onto=mask.grid).voxels
    if labels and labels.ignore is not None:
        voxels = voxels * (mask.voxels != labels.ignore)
    return _in_standard_layout(Scan(voxels, mask.grid))
