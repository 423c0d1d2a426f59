"""The tables and centrelines of a measurement as files."""

import math
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from vesselseg.analysis.exports.graphml import write_graphml
from vesselseg.analysis.exports.surfaces import TO_LPS
from vesselseg.analysis.measurements.columns import XYZ
from vesselseg.analysis.measurements.tables import Measurement
from vesselseg.analysis.sparse.voxels import nearest_labelled
from vesselseg.io.files import atomic_path
from vesselseg.io.formats.nifti import write_nifti
from vesselseg.io.markups import markup, save_markups
from vesselseg.io.scans import Scan
from vesselseg.io.tables import write_csv

_TABLES = ("segments", "nodes", "points", "classes", "regions")
_GRAPH, _IMAGE, _MARKUPS = "graph.graphml", "centreline.nii.gz", "centreline.mrk.json"
_VTP, _SWC = "centreline.vtp", "centreline.swc"
CENTRELINE_FILES = (*(f"{table}.csv" for table in _TABLES), _GRAPH, _IMAGE, _MARKUPS, _VTP, _SWC)

_DECIMALS_OF_VOXEL = 4  # for points: all 17 digits would double a file's size and its time
_POINTS_PER_CONTROL_POINT = 3  # Slicer slows down with every control point, and draws splines between them
_SWC_CUSTOM_TYPE = 5  # the lower ones are parts of neurons


def write_centrelines(folder: Path, measurement: Measurement, mask: Scan) -> None:
    """Write those of `CENTRELINE_FILES` for which the measurement has content."""
    decimals = _DECIMALS_OF_VOXEL - math.floor(math.log10(min(mask.grid.spacing)))
    points = measurement.points.round(
        dict.fromkeys(measurement.points, decimals) | {"area_mm2": 2 * decimals}
    )
    for name in _TABLES:
        if (table := points if name == "points" else getattr(measurement, name)) is not None:
            write_csv(folder / f"{name}.csv", table)
    write_graphml(folder / _GRAPH, measurement.nodes, measurement.segments)
    places, segments = measurement.points[XYZ].to_numpy(), measurement.points["segment"].to_numpy()
    image = np.zeros(mask.grid.shape, np.min_scalar_type(len(measurement.segments)), order="F")
    image[nearest_labelled(places, mask.voxels, mask.grid)] = segments
    write_nifti(folder / _IMAGE, image, mask.grid)
    save_markups(folder / _MARKUPS, [*_node_markups(measurement.nodes), *_curves(places, segments)])
    if len(points):
        _write_vtp(folder / _VTP, measurement.points, measurement.segments)
        _write_swc(folder / _SWC, points, measurement.segments)


def _node_markups(nodes: pd.DataFrame) -> list[dict[str, object]]:
    places, numbers, kinds = nodes[XYZ].to_numpy(), nodes["node"].to_numpy(), nodes["kind"].to_numpy()
    return [
        markup("Fiducial", f"{kind} points", places[kinds == kind], numbers[kinds == kind].tolist())
        for kind in ("branch", "end")
    ]


def _curves(places: np.ndarray, segments: np.ndarray) -> list[dict[str, object]]:
    stops = np.bincount(segments).cumsum().tolist()
    curves = []
    for segment, (first, stop) in enumerate(pairwise(stops), 1):
        chosen = [*range(first, stop - 1, _POINTS_PER_CONTROL_POINT), stop - 1]
        curves.append(markup("Curve", f"segment {segment}", places[chosen], [""] * len(chosen)))
    return curves


def _write_vtp(path: Path, points: pd.DataFrame, segments: pd.DataFrame) -> None:
    """A polyline for each segment, in LPS like the surfaces, with the radii under VMTK's names."""
    from pyevtk.vtk import VtkFile, VtkPolyData

    along = {"Radius": points["radius_mm"], "MaximumInscribedSphereRadius": points["diameter_min_mm"] / 2}
    along |= {name: points[name] for name in ("area_mm2", "diameter_max_mm", "curvature_per_mm")}
    parts: dict[str, dict[str, Any]] = {
        "Points": {"points": tuple(np.ascontiguousarray((points[XYZ].to_numpy() * TO_LPS).T))},
        "Lines": {
            "connectivity": np.arange(len(points)),
            "offsets": np.bincount(points["segment"])[1:].cumsum(),
        },
        "PointData": {name: np.array(column) for name, column in along.items()},
        "CellData": {name: np.array(column) for name, column in segments.select_dtypes("number").items()},
    }
    with atomic_path(path) as partial:
        file = VtkFile(str(partial.with_suffix("")), VtkPolyData)
        file.openGrid()
        file.openPiece(npoints=len(points), nlines=len(segments))
        for element, arrays in parts.items():
            file.openElement(element)
            for name, array in arrays.items():
                file.addData(name, array)
            file.closeElement(element)
        file.closePiece()
        file.closeGrid()
        for arrays in parts.values():
            for array in arrays.values():
                file.appendData(array)
        file.save()


def _write_swc(path: Path, points: pd.DataFrame, segments: pd.DataFrame) -> None:
    """Trees from the roots, parents first. SWC has no loops, so a segment that closes one ends free."""
    import networkx as nx

    family = nx.DiGraph(list(zip(segments["parent_segment"], segments["segment"], strict=True)))
    stops = np.bincount(points["segment"]).cumsum().tolist()
    rows: list[int] = []
    parents: list[int] = []
    last_of: dict[int, int] = {}  # by segment, the id of its last point
    root_at: dict[int, int] = {}  # by node, the id of its point
    starts = segments["start_node"].tolist()
    for parent, segment in nx.dfs_edges(family, 0):
        start = starts[segment - 1]
        if not parent and start not in root_at:
            rows.append(stops[segment - 1])
            parents.append(-1)
            root_at[start] = len(rows)
        own = range(stops[segment - 1] + 1, stops[segment])  # its first point is its parent's last
        parents += [
            last_of[parent] if parent else root_at[start],
            *range(len(rows) + 1, len(rows) + len(own)),
        ]
        rows += own
        last_of[segment] = len(rows)
    table = points.iloc[rows][[*XYZ, "radius_mm"]].assign(parent=parents)
    table.index = pd.MultiIndex.from_product([range(1, len(rows) + 1), [_SWC_CUSTOM_TYPE]])
    with atomic_path(path) as partial, partial.open("w", encoding="ascii", newline="") as file:
        file.write("# id type x y z radius parent, in RAS+ mm\n")
        table.to_csv(file, sep=" ", header=False, lineterminator="\n")
