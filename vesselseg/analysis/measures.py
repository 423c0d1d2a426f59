"""The measurements of one mask, as tables. docs/measure.md defines each column."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from vesselseg.analysis.extraction import extract_graph
from vesselseg.analysis.fitting import nearest_spheres
from vesselseg.analysis.graph import Segment, arms_by_node, group_by_segment, pieces_of
from vesselseg.analysis.pruning import SPUR_RATIO
from vesselseg.analysis.skeleton import quick_tree
from vesselseg.analysis.voxels import nonzero_points
from vesselseg.errors import InputError
from vesselseg.geometry.grid import Grid
from vesselseg.geometry.orientation import nearest_layout
from vesselseg.io.labels import as_labels

XYZ = ["x_mm", "y_mm", "z_mm"]
SEGMENT_COLUMNS = [
    *("segment", "label", "piece", "start_node", "end_node", "length_mm", "chord_mm", "tortuosity"),
    *("radius_mean_mm", "radius_min_mm", "radius_max_mm", "volume_mm3"),
    *(f"{end}_{axis}" for end in ("start", "end") for axis in XYZ),
]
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
    indices = indices[np.argsort(np.ravel_multi_index(tuple(indices.T), grid.shape))]
    graph = extract_graph(indices, grid, spur_ratio=spur_ratio)
    return _tabulate(graph, grid.to_patient(indices), labels[tuple(indices.T)], grid.voxel_volume)


def check_spur_ratio(spur_ratio: float) -> None:
    if not 0 <= spur_ratio < math.inf:
        raise InputError(f"The spur ratio is a number of radii from 0 up, not {spur_ratio}.")


def _tabulate(
    graph: list[Segment], voxels: np.ndarray, values: np.ndarray, voxel_volume: float
) -> Measurement:
    """`voxels` (N, 3) are the mask's in mm, and `values` (N,) their classes."""
    pieces = pieces_of(graph)
    is_speck = (np.bincount(pieces) == 1)[pieces] & np.array([_is_round(segment) for segment in graph], bool)
    kept = sorted(np.flatnonzero(~is_speck), key=lambda number: -graph[number].length)
    lines = [graph[number] for number in kept]
    points = _point_table(lines, voxels, values)
    nodes, numbers = _node_table(lines)
    segments = pd.DataFrame(list(map(_describe, lines)), columns=SEGMENT_COLUMNS).assign(
        segment=np.arange(len(lines)) + 1,
        label=points.groupby("segment")["label"].agg(lambda seen: np.bincount(seen).argmax()).to_numpy(),
        piece=pd.factorize(pieces[kept])[0] + 1,
        start_node=[numbers[line.start] for line in lines],
        end_node=[numbers[line.end] for line in lines],
        volume_mm3=_voxel_counts(graph, voxels)[kept] * voxel_volume,
    )
    points["share"] = np.concatenate([[], *(line.shares for line in lines)])
    summary = _summarise(segments, nodes, len(voxels) * voxel_volume, int(is_speck.sum()))
    return Measurement(
        summary, segments, nodes, points.drop(columns="share"), _class_table(points, values, voxel_volume)
    )


def _is_round(segment: Segment) -> bool:
    return segment.length < 2 * segment.radii.min()


def _describe(segment: Segment) -> dict[str, float]:
    return {
        "length_mm": segment.length,
        "chord_mm": segment.chord,
        "tortuosity": segment.length / segment.chord
        if segment.start != segment.end and segment.chord
        else math.nan,
        "radius_mean_mm": segment.radii.mean(),
        "radius_min_mm": segment.radii.min(),
        "radius_max_mm": segment.radii.max(),
        **{f"start_{axis}": value for axis, value in zip(XYZ, segment.points[0], strict=True)},
        **{f"end_{axis}": value for axis, value in zip(XYZ, segment.points[-1], strict=True)},
    }


def _voxel_counts(graph: list[Segment], voxels: np.ndarray) -> np.ndarray:
    if not graph:
        return np.zeros(0)
    centres = np.concatenate([segment.points for segment in graph])
    owners = nearest_spheres(centres, np.concatenate([segment.radii for segment in graph]), voxels)
    return np.array([len(own) for own in group_by_segment(graph, owners)])


def _point_table(lines: list[Segment], voxels: np.ndarray, values: np.ndarray) -> pd.DataFrame:
    rows = [np.column_stack([line.arc, line.points, line.radii]) for line in lines]
    table = pd.DataFrame(np.vstack([np.zeros((0, 5)), *rows]), columns=["distance_mm", *XYZ, "radius_mm"])
    table.insert(0, "segment", np.repeat(np.arange(len(rows)) + 1, [len(row) for row in rows]))
    return table.assign(label=values[quick_tree(voxels).query(table[XYZ].to_numpy())[1]])


def _node_table(lines: list[Segment]) -> tuple[pd.DataFrame, dict[int, int]]:
    """The table, and each node's number in it."""
    arms = arms_by_node(lines)
    rows = [
        (
            number,
            {1: "end", 2: "ring"}.get(len(around), "branch"),
            len(around),
            *around[0][1].points[0],
            max(arm.radii[0] for _, arm in around),
        )
        for number, around in enumerate(arms.values(), 1)
    ]
    table = pd.DataFrame(rows, columns=["node", "kind", "degree", *XYZ, "radius_mm"])
    return table, {node: number for number, node in enumerate(arms, 1)}


def _class_table(points: pd.DataFrame, values: np.ndarray, voxel_volume: float) -> pd.DataFrame:
    counts = np.bincount(values)
    present = np.flatnonzero(counts)
    lengths, weighted = (
        np.bincount(points["label"], weights, len(counts))[present]
        for weights in (points["share"], points["share"] * points["radius_mm"])
    )
    table = pd.DataFrame(
        {"label": present, "length_mm": lengths, "volume_mm3": counts[present] * voxel_volume}
    )
    return table.assign(radius_mean_mm=weighted / table["length_mm"])


def _summarise(segments: pd.DataFrame, nodes: pd.DataFrame, volume: float, specks: int) -> dict[str, float]:
    length, pieces = float(segments["length_mm"].sum()), segments["piece"].nunique()
    open_ones = segments.dropna(subset="tortuosity")
    chords = float(open_ones["chord_mm"].sum())
    return {
        "length_mm": length,
        "volume_mm3": volume,
        "segments": len(segments),
        "branch_points": int((nodes["kind"] == "branch").sum()),
        "end_points": int((nodes["kind"] == "end").sum()),
        "loops": len(segments) - len(nodes) + pieces,
        "pieces": pieces + specks,
        "specks": specks,
        "radius_mean_mm": float(segments["radius_mean_mm"] @ segments["length_mm"]) / length
        if length
        else math.nan,
        "radius_max_mm": float(segments["radius_max_mm"].max()),
        "tortuosity": float(open_ones["length_mm"].sum()) / chords if chords else math.nan,
    }
