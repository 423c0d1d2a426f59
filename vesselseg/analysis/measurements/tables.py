"""The measurements of one mask, as tables. docs/measure.md defines each column."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from vesselseg.analysis.graph.extraction import extract_graph
from vesselseg.analysis.graph.pruning import SPUR_RATIO
from vesselseg.analysis.graph.structure import Graph
from vesselseg.analysis.sparse.arrays import maxima_by, modes_by, norm
from vesselseg.analysis.sparse.voxels import nearest_labelled, nonzero_points
from vesselseg.errors import InputError
from vesselseg.geometry.grid import Grid
from vesselseg.geometry.orientation import nearest_layout
from vesselseg.io.labels import as_labels

Columns = dict[str, np.ndarray]

XYZ = ["x_mm", "y_mm", "z_mm"]
SUMMARY_COLUMNS = [
    *("length_mm", "volume_mm3", "segments", "branch_points", "end_points", "loops", "pieces", "specks"),
    *("radius_mean_mm", "radius_max_mm", "tortuosity"),
]


@dataclass(frozen=True, eq=False)
class Measurement:
    """Lengths are in mm, and places in RAS+ patient coordinates. Segments, nodes and pieces count from 1.

    `points` has a row for each point of each segment's path, and `classes` one for each class.
    """

    summary: dict[str, float]
    segments: pd.DataFrame
    nodes: pd.DataFrame
    points: pd.DataFrame
    classes: pd.DataFrame


def measure_mask(
    mask: Any, affine: np.ndarray | None = None, *, spur_ratio: float = SPUR_RATIO
) -> Measurement:
    """Measure a path, a Scan, a nibabel or SimpleITK image, or an array with its affine. Writes nothing.

    All classes form one graph. The result does not depend on the order of the array's axes.

    >>> bar = np.zeros((40, 5, 5), np.uint8)
    >>> bar[:, 1:4, 1:4] = 1
    >>> round(measure_mask(bar, np.eye(4)).summary["length_mm"])
    40
    """
    check_spur_ratio(spur_ratio)
    scan = as_labels(mask, affine)
    layout = nearest_layout(scan.grid.affine)
    labels = layout.apply(scan.voxels)
    grid = Grid(labels.shape, layout.apply_to_affine(scan.grid.affine, scan.grid.shape))
    indices = nonzero_points(labels)
    graph = extract_graph(indices, grid, spur_ratio=spur_ratio)
    owners = graph.segments[graph.owners(grid.to_patient(indices))]
    volumes = np.bincount(owners, minlength=len(graph)) * grid.voxel_volume
    return _tabulate(graph, volumes, labels, np.bincount(labels[tuple(indices.T)]), grid)


def check_spur_ratio(spur_ratio: float) -> None:
    if not 0 <= spur_ratio < math.inf:
        raise InputError(f"The spur ratio is a number of radii from 0 up, not {spur_ratio}.")


def _tabulate(
    graph: Graph, volumes: np.ndarray, labels: np.ndarray, voxels_by_class: np.ndarray, grid: Grid
) -> Measurement:
    pieces = graph.pieces()
    is_speck = (np.bincount(pieces)[pieces] == 1) & (graph.lengths < 2 * graph.least_radii)
    longest_first = np.argsort(-graph.lengths, kind="stable")
    kept = longest_first[~is_speck[longest_first]]
    lines = graph.arms(2 * kept)
    lines = replace(lines, nodes=_numbered(lines.arm_nodes).reshape(-1, 2))
    present = np.flatnonzero(voxels_by_class)
    if len(present) == 1:
        point_labels = np.full(len(lines.points), present[0], labels.dtype)
    else:
        point_labels = labels[nearest_labelled(lines.points, labels, grid)]
    segments = _segment_columns(lines, point_labels, _numbered(pieces[kept]), volumes[kept])
    nodes = _node_columns(lines)
    volume = float(voxels_by_class.sum() * grid.voxel_volume)
    return Measurement(
        _summarise(segments, nodes["degree"], volume, int(is_speck.sum())),
        pd.DataFrame(segments),
        pd.DataFrame(nodes),
        pd.DataFrame(_point_columns(lines, point_labels)),
        pd.DataFrame(_class_columns(lines, point_labels, voxels_by_class * grid.voxel_volume)),
    )


def _numbered(names: np.ndarray) -> np.ndarray:
    """From 1, in the order of first appearance."""
    return pd.factorize(names)[0] + 1


def _coordinates(places: np.ndarray, prefix: str = "") -> Columns:
    return {prefix + axis: column for axis, column in zip(XYZ, places.T, strict=True)}


def _ratios(parts: np.ndarray, wholes: np.ndarray) -> np.ndarray:
    return parts / np.where(wholes > 0, wholes, np.nan)


def _segment_columns(
    lines: Graph, point_labels: np.ndarray, pieces: np.ndarray, volumes: np.ndarray
) -> Columns:
    starts, ends = lines.points[lines.firsts], lines.points[lines.lasts]
    chords = norm(ends - starts)
    return {
        "segment": np.arange(len(lines)) + 1,
        "label": modes_by(lines.segments, point_labels),
        "piece": pieces,
        "start_node": lines.nodes[:, 0],
        "end_node": lines.nodes[:, 1],
        "length_mm": lines.lengths,
        "chord_mm": chords,
        "tortuosity": _ratios(lines.lengths, chords * (lines.nodes[:, 0] != lines.nodes[:, 1])),
        "radius_mean_mm": lines.mean_radii,
        "radius_min_mm": lines.least_radii,
        "radius_max_mm": lines.greatest_radii,
        "volume_mm3": volumes,
        **_coordinates(starts, "start_"),
        **_coordinates(ends, "end_"),
    }


def _node_columns(lines: Graph) -> Columns:
    numbers, arms, degrees = np.unique(lines.arm_nodes, return_index=True, return_counts=True)
    return {
        "node": numbers,
        "kind": np.array(["end", "ring", "branch"])[degrees.clip(max=3) - 1],
        "degree": degrees,
        **_coordinates(lines.points[lines.arm_points[arms]]),
        "radius_mm": maxima_by(lines.arm_nodes - 1, lines.radii[lines.arm_points], len(numbers)),
    }


def _point_columns(lines: Graph, point_labels: np.ndarray) -> Columns:
    return {
        "segment": lines.segments + 1,
        "distance_mm": lines.arc,
        **_coordinates(lines.points),
        "radius_mm": lines.radii,
        "label": point_labels,
    }


def _class_columns(lines: Graph, point_labels: np.ndarray, volumes: np.ndarray) -> Columns:
    present = np.flatnonzero(volumes)
    shares = (lines.steps + np.roll(lines.steps, -1)) / 2  # the length of path that is nearest to each point
    lengths, weighted = (
        np.bincount(point_labels, weights, len(volumes))[present]
        for weights in (shares, shares * lines.radii)
    )
    return {
        "label": present,
        "length_mm": lengths,
        "volume_mm3": volumes[present],
        "radius_mean_mm": _ratios(weighted, lengths),
    }


def _summarise(segments: Columns, degrees: np.ndarray, volume: float, specks: int) -> dict[str, float]:
    lengths, is_open = segments["length_mm"], ~np.isnan(segments["tortuosity"])
    pieces = int(segments["piece"].max(initial=0))
    return {
        "length_mm": float(lengths.sum()),
        "volume_mm3": volume,
        "segments": len(lengths),
        "branch_points": int((degrees > 2).sum()),
        "end_points": int((degrees == 1).sum()),
        "loops": len(lengths) - len(degrees) + pieces,
        "pieces": pieces + specks,
        "specks": specks,
        "radius_mean_mm": float(_ratios(segments["radius_mean_mm"] @ lengths, lengths.sum())),
        "radius_max_mm": float(max(segments["radius_max_mm"], default=math.nan)),
        "tortuosity": float(_ratios(lengths[is_open].sum(), segments["chord_mm"][is_open].sum())),
    }
