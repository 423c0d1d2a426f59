"""A smooth, closed surface around a mask."""

from functools import cache

import numpy as np
from numpy.polynomial import Chebyshev
from scipy.sparse import coo_array, csr_array
from skimage.measure import marching_cubes

from vesselseg.analysis.sparse.arrays import distinct, dot, ranges, unit
from vesselseg.analysis.sparse.voxels import CELL, VoxelSet, nonzero_points, unravelled
from vesselseg.geometry.grid import Grid

_LEVEL = 0.499  # just under a half, so that voxels which share only an edge are joined without a tie
# Tuned on the tilted tubes of benchmarks/measure.py, in slices of up to five times the pixel size.
_LEEWAY = 0.45  # voxels: under a half, so the thinnest vessel cannot collapse
_ROUNDS = 12  # of smoothing along an axis, for each time that the finest spacing goes into its own
_MOST_ANISOTROPY = 8
_RATE = 0.4  # of the descent: one over the square of the largest eigenvalue of the mesh's Laplacian
_BLUR, _BLUR_DEGREE = 24, 8  # passes of averaging, and those of the Chebyshev series that stands in for them


def surface_mesh(mask: np.ndarray, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """A closed surface with no voxel steps. Where the scan's edge cuts a vessel, it is capped.

    Parameters
    ----------
    mask : (I, J, K) ndarray
        Vessel wherever it is not 0. It holds at least one voxel.
    grid : Grid
        Where its voxels lie.

    Returns
    -------
    vertices : (N, 3) ndarray
        In RAS+ mm.
    triangles : (M, 3) ndarray
        Numbers of vertices, counter-clockwise as seen from outside.
    """
    vertices, triangles = _marching_cubes(VoxelSet(nonzero_points(mask)))
    anisotropy = np.divide(grid.spacing, min(grid.spacing)).clip(max=_MOST_ANISOTROPY)
    smooth = grid.to_patient(vertices + _smoothing(vertices, triangles, anisotropy).astype(float))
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


def _smoothing(vertices: np.ndarray, triangles: np.ndarray, anisotropy: np.ndarray) -> np.ndarray:
    """The moves (N, 3) that take out the voxel steps. What thin vessels lose by that is put back.

    The terraces of thick slices are wide, so the coordinate across those slices is smoothed for longer.
    """
    starts, ends = triangles.ravel(), triangles[:, [2, 0, 1]].ravel()
    shares = (1 / np.bincount(starts)).astype(np.float32)[starts]
    mean = coo_array((shares, (starts, ends)), shape=(len(vertices),) * 2).tocsr()
    rounds = np.rint(_ROUNDS * anisotropy).astype(int).tolist()
    moves = np.array([_unbending(mean, *job) for job in zip(vertices.T, rounds, strict=True)]).T
    facets = facet_normals(vertices + moves / 2, triangles)
    normals = np.zeros_like(vertices)
    for corner in triangles.T:
        for total, part in zip(normals.T, facets.T, strict=True):
            np.add.at(total, corner, part)
    normals = unit(normals)
    return moves - _blurred(mean, dot(moves, normals), anisotropy.max())[:, None] * normals


def _unbending(mean: csr_array, coordinates: np.ndarray, rounds: int) -> np.ndarray:
    """Moves (N,) along one axis that lessen the bending, by Nesterov's descent within the leeway."""
    bends = coordinates - mean @ coordinates
    moves = ahead = np.zeros_like(bends)
    for count in range(rounds):
        left = bends + ahead - mean @ ahead
        earlier, moves = moves, (ahead - _RATE * (left - mean @ left)).clip(-_LEEWAY, _LEEWAY)
        ahead = moves + count / (count + 3) * (moves - earlier)
    return moves


def _blurred(mean: csr_array, values: np.ndarray, width: float) -> np.ndarray:
    """`values` (N,) averaged over the mesh, `width` times as far as on an isotropic grid."""
    series = Chebyshev.interpolate(lambda x: ((1 + x) / 2) ** (_BLUR * width**2), round(_BLUR_DEGREE * width))
    weights = (series.coef.real / series(1)).tolist()
    earlier, term = values, mean @ values
    total = weights[0] * earlier + weights[1] * term
    for weight in weights[2:]:
        earlier, term = term, 2 * (mean @ term) - earlier
        total += weight * term
    return total
