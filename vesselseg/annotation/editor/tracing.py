"""Tracing a vessel between two clicks, with its wall where the scan's contrast has fallen by half."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d, map_coordinates, median_filter, percentile_filter

from vesselseg.analysis.sparse.arrays import nearest, norm, quick_tree, unit
from vesselseg.annotation.editor.branches import pieces_of
from vesselseg.annotation.editor.brush import stroke, voxels_along
from vesselseg.annotation.editor.route import Route, find_route
from vesselseg.annotation.editor.volume import Point, Volume
from vesselseg.errors import InputError

# Lengths are in the finest voxels. They were chosen on MRA, CT and microscopy phantoms.
_RAYS = 12
_DISTANCES = np.concatenate([np.arange(0, 8, 0.5), np.arange(8, 41.0)])  # along each ray
_CENTRINGS = 3
_CENTRING = 1.3  # 2 would centre a round section at once, but overshoots in noise
_SMOOTHING = 2  # along the vessel
_FAINT = 0.3  # of the usual contrast: a section below it takes its radius from those beside it
_ROUNDNESS = 0.3  # of the contrast, that a voxel needs more for each voxel that it lies beyond the radius
# By radius, the share of the contrast that is left at the wall. Blur dims a thin vessel's middle, and a wall
# that curves takes in more tissue than blood.
_WALL_LEVELS = (1, 2.2, 4, 10), (0.62, 0.47, 0.46, 0.5)

_ANGLES = 2 * np.pi * np.arange(_RAYS) / _RAYS


class _Tube(NamedTuple):
    """Sections of a vessel. Lengths are in the finest voxels, and values are times the polarity."""

    centres: np.ndarray  # (N, 3)
    radii: np.ndarray
    walls: np.ndarray  # the value at the wall
    contrasts: np.ndarray  # between the axis and the tissue; infinite where only the radius is to count


def trace_vessel(volume: Volume, start: Point, stop: Point) -> np.ndarray:
    """The vessel that joins two points, at the radius that the scan shows.

    Parameters
    ----------
    volume : Volume
        Its mask may be empty. Its probabilities, if any, help to find the way.
    start, stop : (z, y, x)
        Voxels within the vessel or at its wall.

    Returns
    -------
    ndarray (N,)
        Ascending keys of one connected piece, whether they are in the mask already or not.
    """
    route = find_route(volume, start, stop)
    if len(route.path) < 2:
        raise InputError("The two points are too close together. Use the brush there.")
    size = np.array(volume.spacing) / min(volume.spacing)
    centres = route.path * size
    for _ in range(_CENTRINGS):
        tube = _fit_tube(volume, route, _evenly_spaced(centres), size)
        centres = tube.centres
    axis = voxels_along(np.array([start, *(centres / size), stop])).clip(0, np.subtract(volume.shape, 1))
    reach = 1.3 * tube.radii.max() + 1
    keys = stroke(volume, axis[:: max(int(reach / 3), 1)].tolist(), reach * min(volume.spacing))
    distances, sections = nearest(quick_tree(centres), volume.points_of(keys) * size)
    line = volume.keys_of(axis)
    values = route.polarity * volume.scan.take(keys).astype(float)
    by_value = (values - tube.walls[sections]) / tube.contrasts[sections]
    by_shape = _ROUNDNESS * np.minimum(tube.radii[sections] - distances, 0.1)
    keys = np.union1d(keys[by_value.clip(-0.5, 0.5) + by_shape > 0], line)
    pieces = pieces_of(volume, keys)
    return keys[pieces == pieces[np.searchsorted(keys, line[0])]]


def _evenly_spaced(points: np.ndarray) -> np.ndarray:
    """A smooth line (M, 3) with the same ends, in steps of about one voxel."""
    padded = np.pad(points, [(6, 6), (0, 0)], "reflect", reflect_type="odd")
    smooth = gaussian_filter1d(padded, 1, axis=0)[6:-6]
    walked = np.append(0, norm(np.diff(smooth, axis=0)).cumsum())
    steps = np.linspace(0, walked[-1], int(walked[-1]) + 2)
    return np.column_stack([np.interp(steps, walked, column) for column in smooth.T])


def _ray_directions(line: np.ndarray) -> np.ndarray:
    """Unit vectors (N, rays, 3) across the line, which do not twist from one section to the next."""
    tangents = unit(gaussian_filter1d(np.gradient(line, axis=0), 2, axis=0, mode="nearest"))
    across, side = np.empty_like(line), np.eye(3)[np.abs(tangents[0]).argmin()]
    for index, tangent in enumerate(tangents):
        across[index] = side = unit(side - (side @ tangent) * tangent)
    return (
        np.cos(_ANGLES)[:, None] * across[:, None]
        + np.sin(_ANGLES)[:, None] * np.cross(tangents, across)[:, None]
    )


def _fit_tube(volume: Volume, route: Route, line: np.ndarray, size: np.ndarray) -> _Tube:
    rays = _ray_directions(line)
    places = (line[:, None, None] + _DISTANCES[:, None] * rays[:, :, None]) / size
    profiles = map_coordinates(volume.scan, np.moveaxis(places, -1, 0), np.float32, order=1, mode="nearest")
    profiles = gaussian_filter1d(route.polarity * profiles, _SMOOTHING, axis=0, mode="nearest")
    rings = np.median(profiles, axis=1)
    peaks, tissue = rings[:, 0], np.full(len(line), route.tissue)
    for _ in range(2):  # the tissue is read just outside the wall, and the lumen well within it
        radii = np.median(_wall_distances(profiles, (peaks + tissue) / 2), axis=1)[:, None]
        lowest = np.where(1.5 * radii + 4 >= _DISTANCES, rings, np.inf).min(axis=1)
        tissue = median_filter(lowest, 9, mode="nearest")
        peaks = np.average(rings, axis=1, weights=np.maximum(radii - 2, 0) >= _DISTANCES)
    contrasts = peaks - tissue
    is_clear = contrasts > _FAINT * max(np.median(contrasts), 0)
    if not is_clear.any():
        raise InputError("The scan shows no vessel between these points. Use the brush there.")
    distances = _wall_distances(profiles, (peaks + tissue) / 2)
    distances = np.minimum(
        distances, 1.5 * np.median(distances, axis=1, keepdims=True) + 0.5
    )  # side branches
    shifts = _CENTRING * (distances[..., None] * rays).mean(axis=1) * is_clear[:, None]
    sharpness = norm(rays * size) ** -4.0  # the wall is blurred most across thick slices
    radii = np.average(distances, axis=1, weights=sharpness)
    radii = np.interp(np.arange(len(line)), np.flatnonzero(is_clear), radii[is_clear])
    # A section at a junction takes in the other vessel.
    radii = np.minimum(median_filter(radii, 5, mode="nearest"), 1.25 * percentile_filter(radii, 30, 15))
    walls = tissue + contrasts * np.interp(radii, *_WALL_LEVELS)
    return _Tube(line + shifts, radii, walls, np.where(is_clear, contrasts, np.inf))


def _wall_distances(profiles: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """How far (N, rays) each profile (N, rays, steps) runs before it falls to its section's level (N,)."""
    heights = profiles - levels[:, None, None]
    heights[..., -1] = -np.inf
    after = (heights <= 0).argmax(axis=2).clip(min=1)[..., None]
    inside, outside = (np.take_along_axis(heights, index, 2)[..., 0] for index in (after - 1, after))
    share = (inside / np.maximum(inside - outside, 1e-12)).clip(0, 1)
    return _DISTANCES[after[..., 0] - 1] + share * np.diff(_DISTANCES)[after[..., 0] - 1]
