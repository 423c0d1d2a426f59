"""From a mask to its smooth centreline graph.

Thinning gives the connections. It is poor at junctions and tips, so only the core of each segment is fitted
to the wall, and the cores are then led on to where their axes meet or the vessel ends.
"""

from collections import Counter

import cc3d
import numpy as np

from vesselseg.analysis.fitting import fit_to_wall, wall_of
from vesselseg.analysis.graph import Segment, trace, unit
from vesselseg.analysis.nodes import junction_places, tip_places
from vesselseg.analysis.pruning import SPUR_RATIO, fuse, merge_junctions, prune
from vesselseg.analysis.skeleton import inscribed_radii
from vesselseg.analysis.thinning import thin
from vesselseg.analysis.topology import contact_euler, neighbours_connect
from vesselseg.analysis.voxels import VoxelSet, nonzero_points, within
from vesselseg.geometry.grid import Grid

_MARGIN_RADII = 1.3  # left out at each end of a core, besides one voxel
_LEAD_POINTS = 9  # of a core, which give the radius at its node
_GENTLE_TURN = np.cos(np.radians(35))


def extract_graph(points: np.ndarray, grid: Grid, *, spur_ratio: float = SPUR_RATIO) -> list[Segment]:
    """The segments, in patient coordinates, of the mask whose voxels are `points` (N, 3)."""
    if not len(points):
        return []
    voxel, step = max(grid.spacing), min(grid.spacing)
    points = _without_holes(points, grid)
    vessel, line = VoxelSet(points), thin(points, grid.spacing)
    radii = inscribed_radii(line, vessel, grid.shape, grid.spacing)
    thinned = prune(trace(line, radii, grid.affine), voxel, spur_ratio=spur_ratio)
    cores = fit_to_wall(_cores(thinned, voxel, step), wall_of(vessel, grid), voxel)
    places = junction_places(thinned, cores, vessel, grid) | tip_places(cores, grid.to_patient(points), grid)
    segments = [_led_to(_led_to(core, places).reversed(), places).reversed() for core in cores]
    segments = fuse(merge_junctions(segments))
    return [segment.between(0, segment.length, step) for segment in segments]


def _without_holes(points: np.ndarray, grid: Grid) -> np.ndarray:
    """Plug tunnels one voxel wide and fill cavities: thinning would make loops and shells of them."""
    vessel = VoxelSet(points)
    halo = vessel.halo()
    halo = halo[within(vessel.points_of(halo), grid.shape)]
    codes = vessel.codes(halo)
    ringed = contact_euler(codes) < 1
    vessel.filled[halo[ringed][neighbours_connect(codes[ringed])]] = True
    background = cc3d.connected_components(~vessel.box, connectivity=6)
    return nonzero_points(background != background[0, 0, 0]) + vessel.origin


def _cores(segments: list[Segment], voxel: float, step: float) -> list[Segment]:
    degrees = Counter(node for segment in segments for node in (segment.start, segment.end))

    def margin(arm: Segment) -> float:
        radius = arm.radii[0] if degrees[arm.start] > 2 else np.median(arm.radii[arm.arc <= 8 * voxel])
        return 0 if degrees[arm.start] == 2 else min(_MARGIN_RADII * radius + voxel, arm.length / 3)

    return [
        segment.between(margin(segment), segment.length - margin(segment.reversed()), step)
        for segment in segments
    ]


def _led_to(arm: Segment, places: dict[int, np.ndarray]) -> Segment:
    """The arm begun at its node's place, less those first points that it would take a sharp turn to pass."""
    place = places[arm.start]
    onward = (unit(arm.points[:-1] - place) * unit(np.diff(arm.points, axis=0))).sum(axis=1) >= _GENTLE_TURN
    onward[0] |= np.array_equal(place, arm.points[0])
    first = int((np.r_[onward, True] | (arm.arc >= arm.length / 2)).argmax())
    points, radii = (
        np.vstack([place, arm.points[first:]]),
        np.r_[np.median(arm.radii[first : first + _LEAD_POINTS]), arm.radii[first:]],
    )
    return Segment(arm.start, arm.end, points, radii)
