"""The centreline voxels of a mask, and the vessel's radius at each."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from vesselseg.analysis.sparse.arrays import nearest, quick_tree
from vesselseg.analysis.sparse.thinning import thin
from vesselseg.analysis.sparse.voxels import VoxelSet, nonzero_points, within

_CLIMBS = (0.3, 0.15, 0.1, 0)  # a thinned line lies off the axis: steps away from the wall, in radii
_WALL_BEFORE_BACKGROUND = 0.2  # voxels: the nearest background voxel lies that far beyond a round wall


def centreline_points(mask: np.ndarray, spacing: Sequence[float]) -> np.ndarray:
    """The points of `centreline`, in half its time."""
    return thin(nonzero_points(mask), spacing)


def centreline(
    mask: np.ndarray, spacing: Sequence[float], *, most: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """A line one voxel thin through every vessel, which keeps the mask's pieces and loops.

    Parameters
    ----------
    mask : (I, J, K) ndarray
        Vessel wherever it is not 0.
    spacing : sequence of 3 floats
        The voxel size along each axis, in mm.
    most : int, optional
        Give an even sample of at most this many points.

    Returns
    -------
    indices : (N, 3) ndarray of int
        The line's voxels.
    radii : (N,) ndarray
        Of the inscribed ball at each, in mm, to about half a voxel. `measure_mask` gives finer ones.
    """
    points = nonzero_points(mask)
    line = thin(points, spacing)
    if most:
        line = line[:: len(line) // most + 1]
    return line, inscribed_radii(line, VoxelSet(points), mask.shape, spacing)


def wall_tree(vessel: VoxelSet, shape: tuple[int, ...], spacing: Sequence[float]) -> KDTree:
    """The empty voxels of the scan that lie next to the vessel, as indices times `spacing`."""
    halo = vessel.points_of(vessel.halo())
    in_scan = within(halo, shape)
    return quick_tree((halo[in_scan] if in_scan.any() else halo) * spacing)


def inscribed_radii(
    line: np.ndarray, vessel: VoxelSet, shape: tuple[int, ...], spacing: Sequence[float]
) -> np.ndarray:
    """The radius in mm of the widest ball near each index of `line` (N, 3). The scan's edge is no wall."""
    tree, places = wall_tree(vessel, shape, spacing), line * np.array(spacing, float)
    widest = np.zeros(len(line))
    for climb in _CLIMBS:
        distances, walls = nearest(tree, places)
        widest = np.maximum(widest, distances)
        places += climb * (places - tree.data[walls])
    return widest - _WALL_BEFORE_BACKGROUND * min(spacing)
