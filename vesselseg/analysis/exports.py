"""A measured mask as files for other programs."""

from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
from trimesh import Trimesh

from vesselseg.analysis.measures import XYZ, Measurement
from vesselseg.analysis.mesh import surface_mesh
from vesselseg.analysis.nodes import nearest_indices
from vesselseg.analysis.skeleton import quick_tree
from vesselseg.analysis.voxels import nonzero_points
from vesselseg.io.files import atomic_path
from vesselseg.io.markups import markup, save_markups
from vesselseg.io.nifti import write_nifti
from vesselseg.io.scans import Scan

_TO_LPS = np.array([-1, -1, 1])  # a half turn, so triangles keep facing outward
_POINTS_PER_CONTROL_POINT = 3  # Slicer slows down with every control point, and draws splines between them


def write_graphml(path: Path, measurement: Measurement) -> None:
    """Nodes and edges carry the columns of nodes.csv and segments.csv, less undefined values."""
    graph = nx.MultiGraph()
    for row in measurement.nodes.to_dict("records"):
        graph.add_node(row.pop("node"), **row)
    for row in measurement.segments.to_dict("records"):
        defined = {name: value for name, value in row.items() if pd.notna(value)}
        graph.add_edge(row["start_node"], row["end_node"], key=row["segment"], **defined)
    with atomic_path(path) as partial:
        nx.write_graphml(graph, partial)


def write_centreline_image(path: Path, measurement: Measurement, mask: Scan) -> None:
    """Each point of a path marks its nearest vessel voxel with the number of its segment."""
    image = np.zeros(mask.grid.shape, np.min_scalar_type(len(measurement.segments)), order="F")
    voxels = nonzero_points(mask.voxels)
    _, nearest = quick_tree(voxels).query(nearest_indices(measurement.points[XYZ].to_numpy(), mask.grid))
    image[tuple(voxels[nearest].T)] = measurement.points["segment"]
    write_nifti(path, image, mask.grid)


def write_markups(path: Path, measurement: Measurement) -> None:
    """For 3D Slicer: a list of the branch points, one of the end points, and a curve for each segment."""
    markups = []
    for kind in ("branch", "end"):
        nodes = measurement.nodes[measurement.nodes["kind"] == kind]
        markups.append(markup("Fiducial", f"{kind} points", nodes[XYZ].to_numpy(), list(nodes["node"])))
    places = measurement.points[XYZ].to_numpy()
    for segment, rows in measurement.points.groupby("segment").indices.items():
        chosen = [*rows[:-1:_POINTS_PER_CONTROL_POINT], rows[-1]]
        markups.append(markup("Curve", f"segment {segment}", places[chosen], [""] * len(chosen)))
    save_markups(path, markups)


def write_surfaces(paths: list[Path], mask: Scan) -> None:
    """STL or PLY, by each ending. They are in LPS, as 3D Slicer takes a mesh that says nothing."""
    vertices, triangles = surface_mesh(mask.voxels, mask.grid)
    mesh = Trimesh(vertices * _TO_LPS, triangles, process=False)
    for path in paths:
        with atomic_path(path) as partial:
            mesh.export(partial)
