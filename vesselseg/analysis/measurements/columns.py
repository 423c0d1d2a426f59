"""The columns of each table of a vessel tree. docs/measure.md defines them."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd

from vesselseg.analysis.graph.bends import branching_angles
from vesselseg.analysis.lumen.lesions import FEWEST_SECTIONS, THINNEST_VOXELS, Lesion
from vesselseg.analysis.measurements.tree import VesselTree, numbered
from vesselseg.analysis.sparse.arrays import norm, ranks_by

Columns = dict[str, np.ndarray]

XYZ = ["x_mm", "y_mm", "z_mm"]
SUMMARY_COLUMNS = [
    *("length_mm", "volume_mm3", "segments", "branch_points", "end_points", "loops", "pieces", "specks"),
    *("radius_mean_mm", "radius_max_mm", "tortuosity", "stenosis_percent", "widening_percent"),
    "ungraded_narrowings",
]


def tabulate(tree: VesselTree, names: Mapping[int, str], voxel: float) -> tuple[pd.DataFrame, ...]:
    """The segments, nodes and points. `names` holds every class, and `voxel` is the longest edge in mm."""
    turns, forks = branching_angles(tree.graph, tree.parents, voxel)
    tables = _segment_columns(tree, turns), _node_columns(tree, forks), _point_columns(tree)
    return tuple(_named(pd.DataFrame(columns), names) for columns in tables)


def ratios(parts: np.ndarray, wholes: np.ndarray) -> np.ndarray:
    return parts / np.where(wholes > 0, wholes, np.nan)


def _named(table: pd.DataFrame, names: Mapping[int, str]) -> pd.DataFrame:
    table.insert(list(table).index("label") + 1, "name", table["label"].map(names).astype(str))
    return table


def _coordinates(places: np.ndarray, prefix: str = "") -> Columns:
    return {prefix + axis: column for axis, column in zip(XYZ, places.T, strict=True)}


def _segment_columns(tree: VesselTree, turns: np.ndarray) -> Columns:
    graph = tree.graph
    starts, ends = graph.points[graph.firsts], graph.points[graph.lasts]
    chords = norm(ends - starts)
    ungraded = [one.point for one in tree.stenoses if math.isnan(one.percent)]

    def means(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, graph.firsts) / graph.counts

    return {
        "segment": np.arange(len(graph)) + 1,
        "label": tree.classes,
        "piece": numbered(graph.pieces()),
        "start_node": graph.nodes[:, 0],
        "end_node": graph.nodes[:, 1],
        "length_mm": graph.lengths,
        "chord_mm": chords,
        "tortuosity": ratios(graph.lengths, chords * (graph.nodes[:, 0] != graph.nodes[:, 1])),
        "radius_mean_mm": graph.mean_radii,
        "radius_min_mm": graph.least_radii,
        "radius_max_mm": graph.greatest_radii,
        "volume_mm3": tree.volumes,
        **_coordinates(starts, "start_"),
        **_coordinates(ends, "end_"),
        "diameter_mean_mm": 2 * graph.mean_radii,
        "diameter_min_mm": 2 * graph.least_radii,
        "diameter_max_mm": 2 * graph.greatest_radii,
        "area_mean_mm2": np.pi * means(graph.radii**2),
        "area_min_mm2": np.pi * graph.least_radii**2,
        **_lesion_columns(tree, tree.stenoses, "stenosis_"),
        **_lesion_columns(tree, tree.widenings, "widening_"),
        "curvature_mean_per_mm": means(tree.curvatures),
        "curvature_max_per_mm": np.maximum.reduceat(tree.curvatures, graph.firsts),
        "parent_segment": tree.parents + 1,
        "branch_order": tree.orders,
        "branch_angle_deg": turns,
        "ungraded_narrowings": np.bincount(graph.segments[ungraded], minlength=len(graph)),
    }


def _lesion_columns(tree: VesselTree, lesions: list[Lesion], prefix: str) -> Columns:
    """Of each segment's worst. With none it is 0%, or undefined if no section could show one or grade it."""
    graph = tree.graph
    points, percents, references, lengths = np.reshape(lesions, (-1, 4)).T
    points = points.astype(np.intp)
    found = {
        "percent": percents,
        "diameter_mm": tree.sections.diameters[points],
        "reference_mm": references,
        "length_mm": lengths,
        "distance_mm": graph.arc[points],
        **_coordinates(graph.points[points]),
    }
    is_worst = ranks_by(graph.segments[points], -percents) == 0
    columns = {prefix + name: np.full(len(graph), np.nan) for name in found}
    is_wide = 2 * graph.mean_radii[graph.segments] >= THINNEST_VOXELS * tree.sections.voxels
    usable = np.bincount(graph.segments, tree.sections.measured & is_wide, len(graph))
    columns[f"{prefix}percent"][usable >= FEWEST_SECTIONS] = 0
    for name, values in found.items():
        columns[prefix + name][graph.segments[points[is_worst]]] = values[is_worst]
    return columns


def _node_columns(tree: VesselTree, forks: np.ndarray) -> Columns:
    graph = tree.graph
    arms = np.flatnonzero(ranks_by(graph.arm_nodes, -graph.radii[graph.arm_points]) == 0)
    arms = arms[np.argsort(graph.arm_nodes[arms])]  # the widest of each node
    numbers, degrees, classes = graph.arm_nodes[arms], graph.degrees[arms], tree.classes[arms // 2]
    kinds = np.array(["end", "ring", "branch", "border"])
    is_mixed = np.isin(numbers, graph.arm_nodes[np.repeat(tree.classes, 2) != classes[graph.arm_nodes - 1]])
    return {
        "node": numbers,
        "kind": kinds[np.where(is_mixed & (degrees == 2), 3, degrees.clip(max=3) - 1)],
        "degree": degrees,
        **_coordinates(graph.points[graph.arm_points[arms]]),
        "radius_mm": graph.radii[graph.arm_points[arms]],
        "label": classes,
        "is_root": np.isin(numbers, graph.nodes[tree.parents < 0, 0]),
        "bifurcation_angle_deg": forks[numbers],
    }


def _point_columns(tree: VesselTree) -> Columns:
    graph, sections = tree.graph, tree.sections
    return {
        "segment": graph.segments + 1,
        "distance_mm": graph.arc,
        **_coordinates(graph.points),
        "radius_mm": graph.radii,
        "label": tree.classes[graph.segments],
        "area_mm2": np.pi * graph.radii**2,
        "diameter_mm": sections.diameters,
        "diameter_min_mm": sections.diameters / np.sqrt(sections.elongations),
        "diameter_max_mm": sections.diameters * np.sqrt(sections.elongations),
        "measured": sections.measured,
        "curvature_per_mm": tree.curvatures,
    }


def class_table(segments: pd.DataFrame, volumes: np.ndarray, names: Mapping[int, str]) -> pd.DataFrame:
    """A row for each class that has a volume. `volumes` is indexed by class number."""
    present, lengths = np.flatnonzero(volumes), segments["length_mm"].to_numpy()
    by_class = segments.groupby("label")

    def sums(values: np.ndarray) -> np.ndarray:
        return np.bincount(segments["label"], values, len(volumes))[present]

    def means(column: str) -> np.ndarray:
        return ratios(sums(segments[column].to_numpy() * lengths), sums(lengths))

    is_open = segments["tortuosity"].notna().to_numpy()
    ungraded = sums(segments["ungraded_narrowings"].to_numpy()).astype(int)
    table = {
        "label": present,
        "length_mm": sums(lengths),
        "volume_mm3": volumes[present],
        "radius_mean_mm": means("radius_mean_mm"),
        "segments": sums(np.ones(len(lengths))).astype(int),
        "diameter_mean_mm": means("diameter_mean_mm"),
        "diameter_min_mm": by_class["diameter_min_mm"].min().reindex(present).to_numpy(),
        **by_class[["diameter_max_mm", "stenosis_percent", "widening_percent"]]
        .max()
        .reindex(present)
        .to_dict("list"),
        "tortuosity": ratios(sums(lengths * is_open), sums(segments["chord_mm"].to_numpy() * is_open)),
        "curvature_mean_per_mm": means("curvature_mean_per_mm"),
        "ungraded_narrowings": ungraded,
    }
    table["stenosis_percent"] = _worst_stenosis(np.array(table["stenosis_percent"]), ungraded)
    return _named(pd.DataFrame(table), names)


def summarise(segments: pd.DataFrame, nodes: pd.DataFrame, volume: float, specks: int) -> dict[str, float]:
    lengths, is_open = segments["length_mm"].to_numpy(), segments["tortuosity"].notna().to_numpy()
    pieces, degrees = segments["piece"].nunique(), nodes["degree"].to_numpy()
    ungraded = segments["ungraded_narrowings"].sum()
    return {
        "length_mm": float(lengths.sum()),
        "volume_mm3": volume,
        "segments": len(lengths),
        "branch_points": int((degrees > 2).sum()),
        "end_points": int((degrees == 1).sum()),
        "loops": len(lengths) - len(degrees) + pieces,
        "pieces": pieces + specks,
        "specks": specks,
        "radius_mean_mm": float(ratios(segments["radius_mean_mm"].to_numpy() @ lengths, lengths.sum())),
        "radius_max_mm": float(max(segments["radius_max_mm"], default=math.nan)),
        "tortuosity": float(ratios(lengths[is_open].sum(), segments["chord_mm"].to_numpy()[is_open].sum())),
        "stenosis_percent": float(_worst_stenosis(segments["stenosis_percent"].max(), ungraded)),
        "widening_percent": float(segments["widening_percent"].max()),
        "ungraded_narrowings": int(ungraded),
    }


def _worst_stenosis(graded: np.ndarray, ungraded: np.ndarray) -> np.ndarray:
    """0 means that nothing is narrowed, so it is undefined beside a narrowing that has no grade."""
    return np.where((graded == 0) & (ungraded > 0), np.nan, graded)
