"""The surface of a mask as STL and PLY files, closed or with open, flat ends."""

from pathlib import Path

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from vesselseg.analysis.measurements.columns import XYZ
from vesselseg.analysis.measurements.tables import Measurement
from vesselseg.analysis.mesh import facet_normals
from vesselseg.analysis.sparse.arrays import norm, quick_tree, unit
from vesselseg.io.files import atomic_path

Mesh = tuple[np.ndarray, np.ndarray]  # vertices (N, 3) in RAS+ mm, and triangles (M, 3)

STL, PLY = "surface.stl", "surface.ply"
TO_LPS = np.array([-1, -1, 1], np.float32)  # a half turn, so triangles keep facing outward

_CUT_DEPTHS = (0.5, 1, 1.5, 2.5)  # diameters from an end, tried in turn until a cut takes off the tip alone
# Written by hand: trimesh adds a tenth to the command's time, and its headers do not say SPACE=LPS.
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


def write_surfaces(folder: Path, mesh: Mesh) -> None:
    """Binary STL and PLY in LPS, which their headers tell 3D Slicer."""
    vertices, triangles = np.ascontiguousarray(mesh[0], "<f4") * TO_LPS, mesh[1]
    faces, facets = np.empty(len(triangles), _PLY_FACE), np.zeros(len(triangles), _STL_FACET)
    faces["count"], faces["corners"] = 3, triangles
    facets["normal"], facets["corners"] = (
        unit(facet_normals(vertices, triangles)),
        vertices.take(triangles, 0),
    )
    _write_binary(folder / PLY, _PLY_HEADER.format(len(vertices), len(faces)).encode(), vertices, faces)
    _write_binary(folder / STL, b"SPACE=LPS".ljust(80) + len(facets).to_bytes(4, "little"), facets)


def _write_binary(path: Path, header: bytes, *arrays: np.ndarray) -> None:
    with atomic_path(path) as partial, partial.open("wb") as file:
        file.writelines([header, *(array.view(np.uint8).data for array in arrays)])


def with_open_ends(mesh: Mesh, measurement: Measurement) -> tuple[Mesh, int]:
    """The mesh cut off square to the centreline near each end point, and how many ends had to stay closed.

    Those are stubs too short for a plane to part their tip from all else.
    """
    cutter, closed = _Cutter(mesh), 0
    ends = set(measurement.nodes.loc[measurement.nodes["kind"] == "end", "node"])
    columns = measurement.points[["distance_mm", "diameter_max_mm", *XYZ]].to_numpy()
    paths = np.split(columns, np.flatnonzero(np.diff(measurement.points["segment"])) + 1)
    for path, nodes in zip(paths, measurement.segments[["start_node", "end_node"]].to_numpy(), strict=False):
        for node, arm in zip(nodes, (path, path[::-1]), strict=True):
            if node in ends:
                closed += not any(cutter.cut(*plane) for plane in _planes(arm, ends.issuperset(nodes)))
    return cutter.result(), closed


def _planes(arm: np.ndarray, has_two_ends: bool) -> list[tuple[np.ndarray, np.ndarray, float]]:
    """Places to cut an arm of (distance, diameter, x, y, z): origin, outward normal, and reach of the tip."""
    arc, diameter = np.abs(arm[:, 0] - arm[0, 0]), arm[0, 1]
    planes = []
    for depth in np.unique(
        np.minimum(np.multiply(_CUT_DEPTHS, diameter), arc[-1] * (0.4 if has_two_ends else 0.7))
    ):
        outer, origin, inner = np.transpose(
            [np.interp(depth + np.array([-0.5, 0, 0.5]) * diameter, arc, axis) for axis in arm[:, 2:].T]
        )
        planes.append((origin, unit(outer - inner), depth + 2 * diameter))
    return planes


class _Cutter:
    def __init__(self, mesh: Mesh) -> None:
        self._vertices, self._triangles = mesh[0].copy(), mesh[1]
        pairs = self._triangles.ravel(), self._triangles[:, [1, 2, 0]].ravel()
        self._links = coo_array((np.ones(len(pairs[0]), bool), pairs)).tocsr()
        self._tree = quick_tree(mesh[0])
        self._is_cut = np.zeros(len(self._vertices), bool)

    def cut(self, origin: np.ndarray, normal: np.ndarray, reach: float) -> bool:
        """Press the tip beyond a plane flat onto it, unless the tip joins more than lies within `reach`."""
        near = np.array(self._tree.query_ball_point(origin, reach), np.intp)
        near = near[(self._tree.data[near] - origin) @ normal > 0]
        if not len(near):
            return False
        parts = connected_components(self._links[near][:, near], directed=False)[1]
        tip = near[parts == parts[norm(self._tree.data[near] - origin).argmin()]]
        rim = np.setdiff1d(self._links[tip].indices, tip)
        if not len(rim) or self._is_cut[np.append(tip, rim)].any():
            return False
        if ((self._tree.data[rim] - origin) @ normal > 0).any():
            return False
        self._vertices[tip] -= np.outer((self._vertices[tip] - origin) @ normal, normal)
        self._is_cut[tip] = True
        return True

    def result(self) -> Mesh:
        """Without the triangles that lie wholly in a plane, so those that crossed it now end on it."""
        kept = self._triangles[~self._is_cut[self._triangles].all(axis=1)]
        used, triangles = np.unique(kept, return_inverse=True)
        return self._vertices[used], triangles.reshape(-1, 3)
