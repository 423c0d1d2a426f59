"""The centreline voxels of a mask, and the vessel's radius at each."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from vesselseg.analysis.thinning import thin
from vesselseg.analysis.voxels import VoxelSet, nonzero_points, within


def centreline(mask: np.ndarray, spacing: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
    """The indices (N, 3) of a one-voxel-thin line through every vessel, and the radii (N,) there in mm.

    Every voxel of `mask` that is not 0 is vessel. The lines keep its pieces and loops. The radii are quick
    inscribed ones, up to a fifth too small; `measurement` fits exact ones.
    """
    points = nonzero_points(mask)
    line = thin(points, spacing)
    return line, inscribed_radii(line, VoxelSet(points), mask.shape, spacing)


def inscribed_radii(
    line: np.ndarray, vessel: VoxelSet, shape: tuple[int, ...], spacing: Sequence[float]
) -> np.ndarray:
    """The distance in mm from each index of `line` (N, 3) to the wall. The scan's edge is not a wall."""
    halo = vessel.points_of(vessel.halo())
    in_scan = within(halo, shape)
    background = halo[in_scan] if in_scan.any() else halo
    distances, _ = quick_tree(background * spacing).query(line * spacing)
    # The wall lies before the nearest background voxel, but the line is seldom right on the axis.
    return distances - min(spacing) / 4


def quick_tree(coordinates: np.ndarray) -> KDTree:
    """A k-d tree that is fast to build, for few queries a point."""
    return KDTree(coordinates, leafsize=24, balanced_tree=False, compact_nodes=False)
