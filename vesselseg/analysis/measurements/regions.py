"""How much vessel each region of a label map holds."""

import numpy as np
import pandas as pd

from vesselseg.analysis.graph.structure import Graph
from vesselseg.analysis.measurements.columns import ratios
from vesselseg.analysis.sparse.voxels import voxels_at
from vesselseg.io.labels import count_classes
from vesselseg.io.scans import Scan


def region_table(graph: Graph, indices: np.ndarray, regions: Scan) -> pd.DataFrame:
    """A row for each region but 0. `indices` (N, 3) are the vessels' voxels on the grid of `regions`."""
    grid, sizes = regions.grid, count_classes(regions.voxels)
    numbers, volumes = np.array(list(sizes), int), np.array(list(sizes.values())) * grid.voxel_volume

    def sums(voxels: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        found = regions.voxels[tuple(voxels.clip(0, np.array(grid.shape) - 1).T)]
        return np.bincount(found, weights, numbers.max(initial=0) + 1)[numbers]

    path = voxels_at(graph.points, grid)
    arms = np.unique(graph.arm_nodes, return_index=True)[1]
    branch_points = sums(path[graph.arm_points[arms[graph.degrees[arms] > 2]]])
    lengths, filled = sums(path, graph.shares), sums(indices) * grid.voxel_volume
    return pd.DataFrame(
        {
            "region": numbers,
            "region_volume_mm3": volumes,
            "volume_mm3": filled,
            "length_mm": lengths,
            "branch_points": branch_points,
            "diameter_mean_mm": ratios(sums(path, 2 * graph.radii * graph.shares), lengths),
            "volume_fraction": filled / volumes,
            "length_density_per_mm2": lengths / volumes,
            "branch_density_per_mm3": branch_points / volumes,
        }
    )
