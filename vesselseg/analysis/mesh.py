"""A smooth, closed surface around a mask."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import coo_array
from skimage.measure import marching_cubes

from vesselseg.analysis.graph import unit
from vesselseg.analysis.voxels import VoxelSet, nonzero_points
from vesselseg.geometry.grid import Grid

_BLOCK = 32  # voxels a side: only blocks that hold vessel are visited
_LEVEL = 0.499  # just under a half, so that voxels which share only an edge are joined without a tie
_WELD = 64  # vertices of neighbouring blocks are matched to this fraction of a voxel
_TAUBIN_STEPS = (0.6, -0.62) * 12
_LEEWAY = 0.4  # voxels: under a half, so the thinnest vessel cannot collapse


def surface_mesh(mask: np.ndarray, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Vertices (N, 3) in RAS+ mm, and outward triangles (M, 3). Where the scan cuts a vessel it is capped."""
    vessel = VoxelSet(nonzero_points(mask))
    vertices, faces, count = [np.zeros((0, 3))], [np.zeros((0, 3), np.intp)], 0
    for corner, block in _blocks(vessel.box):
        found, triangles, _, _ = marching_cubes(block, _LEVEL)
        vertices.append(found + corner)
        faces.append(triangles + count)
        count += len(found)
    loose = np.concatenate(vertices)
    lattice = tuple(np.rint(loose * _WELD).astype(np.intp).T)
    keys = np.ravel_multi_index(lattice, [size * _WELD for size in vessel.box.shape])
    _, firsts, numbers = np.unique(keys, return_index=True, return_inverse=True)
    triangles = numbers[np.concatenate(faces)]
    smooth = grid.to_patient(_smoothed(loose[firsts], triangles) + vessel.origin)
    return smooth, triangles[:, ::-1] if np.linalg.det(grid.affine) > 0 else triangles


def _blocks(box: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The first index and the voxels of each block that the surface crosses. Neighbours share one layer."""
    for place in np.ndindex(*(-(-(size - 1) // _BLOCK) for size in box.shape)):
        corner = np.array(place) * _BLOCK
        block = box[tuple(slice(start, start + _BLOCK + 1) for start in corner)]
        if block.any() and not block.all():
            yield corner, block


def _smoothed(vertices: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    """Taubin's smoothing, which takes out the voxel steps. What thin vessels lose by it is put back."""
    starts, ends = triangles.ravel(), np.roll(triangles, 1, axis=1).ravel()
    shares = 1 / np.bincount(starts)[starts]
    neighbour_mean = coo_array((shares, (starts, ends)), shape=(len(vertices),) * 2).tocsr()
    moved = vertices.copy()
    for step in _TAUBIN_STEPS:
        moved += step * (neighbour_mean @ moved - moved)
    moved = moved.clip(vertices - _LEEWAY, vertices + _LEEWAY)
    normals = _vertex_normals(vertices, triangles)
    sunk = ((vertices - moved) * normals).sum(axis=1)
    for _ in _TAUBIN_STEPS:
        sunk = (sunk + neighbour_mean @ sunk) / 2
    return moved + sunk[:, None] * normals


def _vertex_normals(vertices: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    first, second, third = vertices[triangles.T]
    facets = np.cross(second - first, third - first)
    return unit(np.stack([np.bincount(triangles.ravel(), part.repeat(3)) for part in facets.T], axis=1))
