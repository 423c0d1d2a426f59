"""End a vessel on its axis where it flares into a cut. Thinning runs out to the rim there."""

import numpy as np

from vesselseg.analysis.graph.structure import Graph
from vesselseg.analysis.sparse.arrays import dot, linked_groups, norm, ranges, ranks_by, unit
from vesselseg.analysis.sparse.rays import mask_walls, planes_across
from vesselseg.analysis.sparse.voxels import VoxelSet, voxels_at
from vesselseg.geometry.grid import Grid

# Tuned on the horns of benchmarks/measure.py. Lengths are in radii of the largest ball that fits the flare.
_FLARE = 1.15  # that ball's least radius over the vessel's, two radii before it
_DISC = 1.2  # how far the mask reaches from the axis in every direction. At a junction, it does so in few
_WIDEST = 12  # how far a ray runs
_RIM = 2.5  # times the longest ray: a line that goes further is a branch
_TILT = 0.3  # the slope that the cut may have against the axis


def without_rims(graph: Graph, vessel: VoxelSet, grid: Grid) -> Graph:
    """Cut off whatever lies beyond the centre of a flared end, if all of it keeps to the flare."""
    arms = graph.arms(np.arange(2 * len(graph)))
    hubs, headings, widths = _hubs(arms, vessel, grid)
    if not len(hubs):
        return graph
    trunks = arms.segments[hubs]
    groups = linked_groups(np.delete(graph.nodes, trunks // 2, axis=0), graph.nodes.max() + 1)
    beyond = groups[arms.nodes[trunks, 1]]
    is_dead_end = np.bincount(groups[graph.nodes[np.unique(trunks // 2)]].ravel())[beyond] == 1
    hub_of_group = np.full(len(groups), -1)
    hub_of_group[beyond[is_dead_end]] = np.flatnonzero(is_dead_end)
    hub_of_segment = hub_of_group[groups[graph.nodes[:, 0]]]
    hub_of_segment[trunks // 2] = -1

    hub_of = np.repeat(hub_of_segment, 2)[arms.segments]
    left = arms.lasts[trunks] - hubs
    hub_of[ranges(hubs + 1, left)] = np.repeat(np.arange(len(hubs)), left)
    places, hub_of = arms.points[hub_of >= 0], hub_of[hub_of >= 0]
    offsets = places - arms.points[hubs[hub_of]]
    ahead = dot(offsets, headings[hub_of])
    aside = norm(offsets - ahead[:, None] * headings[hub_of])
    depths = 1.5 * arms.radii[hubs[hub_of]] + max(grid.spacing) + _TILT * aside
    strays = (np.abs(ahead) > depths) | (aside > _RIM * widths[hub_of])
    is_end = is_dead_end & (np.bincount(hub_of, strays, len(hubs)) == 0)

    trimmed = np.zeros(len(arms), np.intp)
    trimmed[trunks[is_end] ^ 1] = left[is_end]
    counts = graph.counts - trimmed[::2] - trimmed[1::2]
    trimmed *= np.repeat(counts >= 2, 2)
    counts = graph.counts - trimmed[::2] - trimmed[1::2]
    shortened = graph.gathered(graph.nodes, counts, ranges(graph.firsts + trimmed[::2], counts))
    return shortened.without(np.flatnonzero((hub_of_segment >= 0) & is_end[hub_of_segment]))


def _hubs(arms: Graph, vessel: VoxelSet, grid: Grid) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The points at which an arm has widened into a disc that ends just ahead, at most one for each arm.

    Also gives the arm's direction (N, 3) there, and the disc's greatest radius (N,).
    """
    points = np.flatnonzero(arms.arc > 2 * arms.radii)

    def before(radii: float) -> tuple[np.ndarray, np.ndarray]:
        return arms.along(arms.segments[points], arms.arc[points] - radii * arms.radii[points])

    points = points[arms.radii[points] > _FLARE * before(2)[1]]
    headings, radii = unit(before(1)[0] - before(5)[0]), arms.radii[points]

    def ahead(distances: np.ndarray) -> np.ndarray:
        return arms.points[points] + distances[:, None] * headings

    ends = ~vessel.holds(voxels_at(ahead(1.5 * radii + max(grid.spacing)), grid))
    ends &= vessel.holds(voxels_at(ahead(radii / 2), grid)) & (radii > 1.5 * min(grid.spacing))
    points, headings, radii = points[ends], headings[ends], radii[ends]
    walls = mask_walls(vessel, grid, ahead(radii / 2), planes_across(headings), _WIDEST * radii)
    discs = np.flatnonzero(walls.min(axis=1) > _DISC * radii)
    discs = discs[ranks_by(arms.segments[points[discs]], -walls[discs].min(axis=1)) == 0]
    return points[discs], headings[discs], walls[discs].max(axis=1)
