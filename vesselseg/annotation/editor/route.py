"""The way that a vessel takes between two clicks."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter
from skimage.graph import MCP_Geometric

from vesselseg.analysis.gaps.paths import likeliest_paths
from vesselseg.analysis.sparse.arrays import norm
from vesselseg.analysis.sparse.voxels import STEPS
from vesselseg.annotation.editor.volume import Point, Volume
from vesselseg.errors import InputError

# Lengths are in the finest voxels. They were chosen on MRA, CT and microscopy phantoms.
_MARGINS = (16, 36)  # least and most that a vessel may stray from the box between its ends
_SMOOTHING = 0.7
_SURROUNDINGS = 8  # to each side of a click
_LEG = 4  # between the waypoints of the coarse search
_MOST_CELLS = 120_000  # of the coarse search, which then takes about 0.1 s at worst
_TISSUE_COST = 300  # of a step, where one in the clearest vessel costs 1


class Route(NamedTuple):
    path: np.ndarray  # touching voxels (N, 3)
    polarity: int  # 1 for a bright vessel, -1 for a dark one
    tissue: float  # the scan's value around the vessel, times the polarity


def find_route(volume: Volume, start: Point, stop: Point) -> Route:
    """The cheapest way through the scan's contrast and any probabilities.

    Dijkstra's search on a coarse grid finds the course, however it bends. The gap repair's search, which
    stays near a straight line, then finds the voxels from one waypoint to the next.
    """
    size = np.array(volume.spacing) / min(volume.spacing)
    ends = np.array([start, stop])
    margin = np.ceil(np.clip(norm((ends[1] - ends[0]) * size) / 2, *_MARGINS) / size).astype(int)
    low = np.maximum(ends.min(axis=0) - margin, 0)
    box = tuple(map(slice, low, ends.max(axis=0) + margin + 1, strict=True))
    scan = gaussian_filter(volume.scan[box].astype(np.float32), _SMOOTHING / size, truncate=2)
    polarity = _polarity(scan, ends - low, size, volume.polarity)
    scan *= polarity
    ends = np.array([_brightest(scan, end + STEPS * (size < 2)) for end in ends - low])
    vessel = float(scan[tuple(ends.T)].mean())
    tissue = _tissue(scan, ends, size, vessel)
    if vessel <= tissue:
        raise InputError("The scan shows no vessel at these points. Use the brush there.")
    likelihood = ((scan - tissue) / (vessel - tissue)).clip(0, 1)
    if volume.probability is not None:
        np.maximum(likelihood, volume.probability[box] / np.float32(255), out=likelihood)
    if volume.region is not None:
        likelihood *= volume.region[box]
    waypoints = _waypoints(likelihood, ends, size)
    nothing, as_bytes = np.zeros(scan.shape, bool), (1 + 254 * likelihood).astype(np.uint8)
    legs = likeliest_paths(waypoints[:-1], waypoints[1:], nothing, as_bytes, 1)
    path = np.concatenate([ends[:1], *(leg for leg in legs if leg is not None), ends[1:]])
    return Route(path[np.r_[True, np.diff(path, axis=0).any(axis=1)]] + low, polarity, tissue)


def _around(scan: np.ndarray, point: np.ndarray, reach: np.ndarray) -> np.ndarray:
    reach = np.ceil(reach).astype(int)
    return scan[tuple(map(slice, np.maximum(point - reach, 0), point + reach + 1, strict=True))]


def _polarity(scan: np.ndarray, ends: np.ndarray, size: np.ndarray, usual: int) -> int:
    """That of the mask's vessels, unless both clicks clearly show the other: the mask may be empty."""
    for end in ends:
        contrasts = usual * (
            _around(scan, end, np.ones(3)) - np.median(_around(scan, end, _SURROUNDINGS / size))
        )
        if -contrasts.min() <= 3 * contrasts.max():
            return usual
    return -usual


def _brightest(scan: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Of equals, the one nearest to the middle of `points` (N, 3)."""
    points = points[np.argsort(norm(points - points.mean(axis=0)))].clip(0, np.subtract(scan.shape, 1))
    return points[scan[tuple(points.T)].argmax()]


def _tissue(scan: np.ndarray, ends: np.ndarray, size: np.ndarray, vessel: float) -> float:
    """The median around the clicks. If those lie within a wide vessel, a low value of the whole box."""
    near = float(min(np.median(_around(scan, end, _SURROUNDINGS / size)) for end in ends))
    far = float(np.percentile(scan[::2, ::2, ::2], 40))
    return near if vessel - near > 0.3 * (vessel - far) else far


def _waypoints(likelihood: np.ndarray, ends: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Voxels (N, 3) along the cheapest course. A coarse cell is as likely as its likeliest voxel."""
    factors = np.ones(3, int)
    while np.prod(likelihood.shape / factors) > _MOST_CELLS:
        factors[np.argmin(factors * size)] += 1
    cells = likelihood
    for axis, factor in enumerate(factors):
        cells = np.maximum.reduceat(cells, np.arange(0, cells.shape[axis], factor), axis=axis)
    search = MCP_Geometric(1 / (cells.astype(float) ** 2 + 1 / _TISSUE_COST), sampling=tuple(factors * size))
    first, last = map(tuple, ends // factors)
    search.find_costs([first], [last])
    every = max(_LEG // factors.max(), 1)
    course = np.array(search.traceback(last))[every:-every:every]
    in_cell = np.indices(factors.tolist()).reshape(3, -1).T
    return np.array(
        [ends[0], *(_brightest(likelihood, cell * factors + in_cell) for cell in course), ends[1]]
    )
