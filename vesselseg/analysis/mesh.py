"""A smooth, closed surface around a mask."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.polynomial import Chebyshev
from scipy.sparse import coo_array
from skimage.measure import marching_cubes

from vesselseg.analysis.sparse.arrays import distinct, dot, ranges, unit
from vesselseg.analysis.sparse.voxels import CELL, VoxelSet, nonzero_points, unravelled
from vesselseg.geometry.grid import Grid

_LEVEL = 0.499  # just under a half, so that voxels which share only an edge are joined without a tie
_LEEWAY = 0.4  # voxels: under a half, so the thinnest vessel cannot collapse
_DEGREE = 8  # passes over the mesh that stand in for the 24 of a filter, to a hundredth of a voxel


def _series(response: Callable[[np.ndarray], np.ndarray]) -> list[float]:
    """A filter on the mesh, as a short Chebyshev series in the mean of each vertex's neighbours."""
    return Chebyshev.interpolate(response, _DEGREE).coef.real.tolist()


# Twelve rounds of Taubin's smoothing, as a response to the neighbours' pull; and 24 of plain averaging.
_TAUBIN = _series(lambda mean: (((1 + 0.6 * (mean - 1)) * (1 - 0.62 * (mean - 1))) ** 12 - 1) / (mean - 1))
_BLUR = _series(lambda mean: ((1 + mean) / 2) ** 24)


def surface_mesh(mask: np.ndarray, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Vertices (N, 3) in RAS+ mm, and outward triangles (M, 3). Where the scan cuts a vessel it is capped."""
    vertices, triangles = _marching_cubes(VoxelSet(nonzero_points(mask)))
    smooth = grid.to_patient(vertices + _smoothing(vertices, triangles).astype(float))
    return smooth, triangles[:, ::-1] if np.linalg.det(grid.affine) > 0 else triangles


def facet_normals(vertices: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    """For each triangle its normal, whose length is twice its area."""
    first, second, third = (np.ascontiguousarray(vertices.T).take(corner, axis=1) for corner in triangles.T)
    (a, b, c), (x, y, z) = second - first, third - first
    return np.array([b * z - c * y, c * x - a * z, a * y - b * x]).T


def _marching_cubes(vessel: VoxelSet) -> tuple[np.ndarray, np.ndarray]:
    """Visits only the cells that the surface crosses. Every vertex lies on a lattice of half voxels."""
    cells, codes = vessel.surface_cells()
    corners, counts = _cases()
    lattice = tuple(2 * size for size in vessel.box.shape)
    strides = np.array([lattice[1] * lattice[2], lattice[2], 1])
    keys = np.repeat(2 * strides @ unravelled(cells, vessel.box.shape), counts[codes])
    keys += (corners @ strides).take(ranges((counts.cumsum() - counts)[codes], counts[codes]))
    vertices = distinct(keys)
    triangles = np.searchsorted(vertices, keys).astype(np.int32).reshape(-1, 3)
    return (unravelled(vertices, lattice).T / 2 + vessel.origin).astype(np.float32), triangles


@cache
def _cases() -> tuple[np.ndarray, np.ndarray]:
    """The triangles' corners (N, 3) in half voxels for all codes of a cell in turn, and how many each has."""
    corners = [np.zeros((0, 3))]
    for code in range(1, 255):
        vertices, triangles, _, _ = marching_cubes(
            (code >> np.arange(len(CELL)) & 1).reshape(2, 2, 2), _LEVEL
        )
        corners.append(vertices[triangles.ravel()])
    places = np.concatenate(corners)
    return (places > 0).astype(np.intp) + (places == 1), np.array([len(case) for case in corners])


def _smoothing(vertices: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    """The moves (N, 3) that take out the voxel steps. What thin vessels lose by that is put back."""
    starts, ends = triangles.ravel(), triangles[:, [2, 0, 1]].ravel()
    links = coo_array((np.ones(len(starts), np.float32), (starts, ends)), shape=(len(vertices),) * 2).tocsr()
    shares = 1 / links.sum(axis=1)

    def filtered(values: np.ndarray, series: list[float]) -> np.ndarray:
        earlier, term = values, links @ values * shares
        total = series[0] * earlier + series[1] * term
        for weight in series[2:]:
            earlier, term = term, 2 * shares * (links @ term) - earlier
            total += weight * term
        return total

    moves = np.array([filtered(links @ column * shares - column, _TAUBIN) for column in vertices.T]).T
    moves = moves.clip(-_LEEWAY, _LEEWAY)
    facets = facet_normals(vertices, triangles)
    normals = np.zeros_like(vertices)
    for corner in triangles.T:
        for total, part in zip(normals.T, facets.T, strict=True):
            np.add.at(total, corner, part)
    normals = unit(normals)
    return moves - filtered(dot(moves, normals), _BLUR)[:, None] * normals
