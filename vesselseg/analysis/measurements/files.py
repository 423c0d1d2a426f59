"""A measured mask as files for other programs."""

import math
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd

from vesselseg.analysis.measurements.columns import XYZ
from vesselseg.analysis.measurements.tables import Measurement
from vesselseg.analysis.mesh import facet_normals, surface_mesh
from vesselseg.analysis.sparse.arrays import unit
from vesselseg.analysis.sparse.voxels import nearest_labelled
from vesselseg.io.files import atomic_path, write_text
from vesselseg.io.formats.nifti import write_nifti
from vesselseg.io.markups import markup, save_markups
from vesselseg.io.scans import Scan
from vesselseg.io.tables import write_csv

_TABLES = ("segments", "nodes", "points", "classes")
_GRAPH, _IMAGE, _MARKUPS = "graph.graphml", "centreline.nii.gz", "centreline.mrk.json"
_STL, _PLY = "surface.stl", "surface.ply"
CASE_FILES = (*(f"{table}.csv" for table in _TABLES), _GRAPH, _IMAGE, _MARKUPS, _STL, _PLY)

_DECIMALS_OF_VOXEL = 4  # in points.csv: all 17 digits would double its size and its time
_POINTS_PER_CONTROL_POINT = 3  # Slicer slows down with every control point, and draws splines between them
_GRAPHML_TYPES = {"i": "long", "u": "long", "f": "double"}
_TO_LPS = np.array([-1, -1, 1], np.float32)  # a half turn, so triangles keep facing outward
_STL_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attributes", "<u2")])
_PLY_FACE = np.dtype([("count", "u1"), ("corners", "<i4", 3)])
_PLY_HEADER = """ply
format binary_little_endian 1.0
comment SPACE=LPS
element vertex {}
property float x
property float y
property float z
element face {}
property list uchar int vertex_indices
end_header
"""


def write_centrelines(folder: Path, measurement: Measurement, mask: Scan) -> None:
    """Write all of `CASE_FILES` but the surfaces."""
    decimals = _DECIMALS_OF_VOXEL - math.floor(math.log10(min(mask.grid.spacing)))
    for name in _TABLES:
        table = getattr(measurement, name)
        write_csv(folder / f"{name}.csv", table.round(decimals) if name == "points" else table)
    write_text(folder / _GRAPH, _graphml(measurement.nodes, measurement.segments))
    places, segments = measurement.points[XYZ].to_numpy(), measurement.points["segment"].to_numpy()
    image = np.zeros(mask.grid.shape, np.min_scalar_type(len(measurement.segments)), order="F")
    image[nearest_labelled(places, mask.voxels, mask.grid)] = segments
    write_nifti(folder / _IMAGE, image, mask.grid)
    save_markups(folder / _MARKUPS, [*_node_markups(measurement.nodes), *_curves(places, segments)])


def _graphml(nodes: pd.DataFrame, segments: pd.DataFrame) -> str:
    """The tables hold only numbers and our own words, so nothing needs escaping."""
    node_keys, node_rows = _graphml_elements("node", nodes, {"id": "node"})
    ends = {"id": "segment", "source": "start_node", "target": "end_node"}
    edge_keys, edge_rows = _graphml_elements("edge", segments, ends)
    return (
        '<?xml version="1.0" encoding="utf-8"?>\n<graphml xmlns="http://graphml.graphdrawing.org/xmlns">\n'
        f'{node_keys}{edge_keys}<graph edgedefault="undirected">\n'
        f"{node_rows}{edge_rows}</graph>\n</graphml>\n"
    )


def _graphml_elements(tag: str, table: pd.DataFrame, attributes: dict[str, str]) -> tuple[str, str]:
    """The declarations of the columns, and an element for each row. Undefined values are left out."""
    keys, slots = "", {name: f"{{{number}}}" for number, name in enumerate(table)}
    row = f"<{tag}" + "".join(f' {name}="{slots[column]}"' for name, column in attributes.items()) + ">"
    for name, dtype in table.dtypes.items():
        kind = _GRAPHML_TYPES.get(dtype.kind, "string")
        keys += f'<key id="{tag}_{name}" for="{tag}" attr.name="{name}" attr.type="{kind}"/>\n'
        row += f'<data key="{tag}_{name}">{slots[name]}</data>'
    rows = "".join(map(f"{row}</{tag}>\n".format, *(column.tolist() for _, column in table.items())))
    return keys, rows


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


def write_surfaces(folder: Path, mask: Scan) -> None:
    """Binary STL and PLY in LPS, which their headers tell 3D Slicer. An empty mask has none."""
    if not mask.voxels.any():
        return
    vertices, triangles = surface_mesh(mask.voxels, mask.grid)
    vertices = np.ascontiguousarray(vertices, "<f4") * _TO_LPS
    faces, facets = np.empty(len(triangles), _PLY_FACE), np.zeros(len(triangles), _STL_FACET)
    faces["count"], faces["corners"] = 3, triangles
    facets["normal"], facets["corners"] = (
        unit(facet_normals(vertices, triangles)),
        vertices.take(triangles, 0),
    )
    _write_binary(folder / _PLY, _PLY_HEADER.format(len(vertices), len(faces)).encode(), vertices, faces)
    _write_binary(folder / _STL, b"SPACE=LPS".ljust(80) + len(facets).to_bytes(4, "little"), facets)


def _write_binary(path: Path, header: bytes, *arrays: np.ndarray) -> None:
    with atomic_path(path) as partial, partial.open("wb") as file:
        file.writelines([header, *(array.view(np.uint8).data for array in arrays)])
