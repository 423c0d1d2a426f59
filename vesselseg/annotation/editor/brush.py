"""The voxels under a stroke of the brush or the eraser, and those of a box."""

from collections.abc import Sequence

import numpy as np

from vesselseg.analysis.sparse.arrays import distinct, norm
from vesselseg.annotation.editor.volume import Point, Volume

Corners = tuple[Point, Point]  # the lowest and the highest voxel of a box


def stroke(volume: Volume, points: Sequence[Point], radius: float, *, axis: int | None = None) -> np.ndarray:
    """The voxels within `radius` of a line through some points.

    Parameters
    ----------
    volume : Volume
    points : sequence of (z, y, x)
    radius : float
        In mm.
    axis : int, optional
        The stroke stays within its slices across this axis. By default the brush is a ball.

    Returns
    -------
    ndarray (N,)
        Ascending keys.
    """
    reach = np.minimum(radius / np.array(volume.spacing) + 1e-6, volume.shape).astype(int)
    if axis is not None:
        reach[axis] = 0
    box = np.indices(2 * reach + 1).reshape(3, -1).T - reach
    ball = box[norm(box * volume.spacing) <= radius * (1 + 1e-6)]
    painted = np.zeros(volume.mask.size, bool)
    fresh = []
    for centre in voxels_along(np.array(points)):
        keys = volume.keys_of(centre + ball)
        fresh.append(keys[~painted[keys]])
        painted[keys] = True
    return distinct(np.concatenate(fresh))


def voxels_along(corners: np.ndarray) -> np.ndarray:
    """Touching voxels (M, 3) along straight lines from each of `corners` (N, 3) to the next."""
    walked = np.append(0, np.abs(np.diff(corners, axis=0)).max(axis=1).cumsum())
    steps = np.linspace(0, walked[-1], int(np.ceil(walked[-1] - 1e-9)) + 1)
    return np.floor(np.column_stack([np.interp(steps, walked, column) for column in corners.T]) + 0.5).astype(
        int
    )


def box_around(volume: Volume, point: Point, radius: float) -> Corners:
    """The cube that reaches `radius` mm to each side of a point, as far as it lies in the scan."""
    reach = np.minimum(radius / np.array(volume.spacing) + 1e-6, volume.shape).astype(int)
    low, high = np.maximum(point - reach, 0), np.minimum(point + reach, np.subtract(volume.shape, 1))
    return tuple(low.tolist()), tuple(high.tolist())
