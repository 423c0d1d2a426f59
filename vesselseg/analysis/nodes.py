"""Where branch points and end points lie, judged from the fitted cores of the segments."""

import numpy as np

from vesselseg.analysis.fitting import nearest_spheres
from vesselseg.analysis.graph import Segment, arms_by_node, group_by_segment, unit
from vesselseg.analysis.voxels import VoxelSet, within
from vesselseg.geometry.grid import Grid

_STAY = 0.01  # the pull of a junction's thinned place, against 1 for each axis


def nearest_indices(points: np.ndarray, grid: Grid) -> np.ndarray:
    """The voxels (..., 3) that hold patient coordinates (..., 3). They may lie outside the grid."""
    return np.rint((points - grid.affine[:3, 3]) @ np.linalg.inv(grid.affine[:3, :3]).T).astype(np.intp)


def junction_places(
    thinned: list[Segment], cores: list[Segment], vessel: VoxelSet, grid: Grid
) -> dict[int, np.ndarray]:
    """Each branch point goes to where its arms' axes come closest, as far as that is near and in the mask."""
    voxel, thinned_arms, places = max(grid.spacing), arms_by_node(thinned), {}
    for node, arms in arms_by_node(cores).items():
        if len(arms) == 2:  # the seam of a ring
            places[node] = (arms[0][1].points[0] + arms[1][1].points[0]) / 2
        elif len(arms) > 2:
            first = thinned_arms[node][0][1]
            origin, radius = first.points[0], first.radii[0]
            shift = _meeting_point([arm for _, arm in arms], origin, voxel)
            shift *= min(1, (3 * radius + 2 * voxel) / max(float(np.linalg.norm(shift)), voxel))
            way = origin + np.linspace(0, 1, 17)[:, None] * shift
            inside = vessel.holds(nearest_indices(way[1:], grid))
            places[node] = way[np.logical_and.accumulate(inside).sum()]
    return places


def _meeting_point(arms: list[Segment], origin: np.ndarray, voxel: float) -> np.ndarray:
    """The least-squares point, from `origin`. A short arm's axis is unsure and counts for less."""
    normal, pull = _STAY * np.eye(3), np.zeros(3)
    for arm in arms:
        span, offset = max(4 * arm.radii[0], 6 * voxel), arm.points[0] - origin
        heading = arm.heading(span)
        bend = (heading - arm.heading(2 * span)) / span  # is taken to go on
        heading = unit(heading + bend * (span + np.linalg.norm(offset)))
        across = (np.eye(3) - np.outer(heading, heading)) * min(arm.length / span, 1) ** 2
        normal, pull = normal + across, pull + across @ offset
    return np.linalg.solve(normal, pull)


def tip_places(cores: list[Segment], voxels: np.ndarray, grid: Grid) -> dict[int, np.ndarray]:
    """The place of each free end, from those `voxels` (N, 3) in mm that lie beyond its core."""
    centres = np.concatenate([core.points for core in cores])
    nearest = nearest_spheres(centres, np.concatenate([core.radii for core in cores]), voxels)
    by_core = group_by_segment(cores, nearest)
    places = {}
    for node, ((number, arm), *others) in arms_by_node(cores).items():
        if not others:
            own = by_core[number]
            near = np.linalg.norm(centres[nearest[own]] - arm.points[0], axis=1) <= arm.radii[0]
            places[node] = _tip(arm, voxels[own[near]], grid)
    return places


def _tip(arm: Segment, voxels: np.ndarray, grid: Grid) -> np.ndarray:
    """A cut vessel ends on the cut, and a rounded one at the centre of its cap: whichever fits better."""
    last, radius, voxel = arm.points[0], arm.radii[0], max(grid.spacing)
    heading = arm.heading(max(1.5 * radius, 3 * voxel))
    offsets = (voxels - last)[(voxels - last) @ heading > 0]
    if not len(offsets):
        return last
    heading = unit(heading * radius + offsets.mean(axis=0))
    ahead = offsets @ heading
    across_squared = (offsets**2).sum(axis=1) - ahead**2
    # Both shapes get the volume of the voxels, so the one that leaves fewer of them out fits better.
    cut = min(len(ahead) * grid.voxel_volume / (np.pi * radius**2), ahead.max() + voxel / 2)
    least = ahead.max() - radius / 3 - voxel / 2  # a flattened vessel holds less than its radius says
    if least > cut and within(nearest_indices(last + heading * least, grid), grid.shape):
        cut = least
    cap = max(cut - 2 / 3 * radius, 0)
    beyond_cut = (ahead > cut) | (across_squared > radius**2)
    beyond_cap = across_squared + (ahead - cap).clip(min=0) ** 2 > radius**2
    leaves_scan = not within(nearest_indices(last + heading * (cut + voxel / 2), grid), grid.shape)
    return last + heading * (cut if leaves_scan or beyond_cut.sum() < beyond_cap.sum() else cap)
