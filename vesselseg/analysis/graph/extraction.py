"""From a mask to its smooth centreline graph.

Thinning gives the connections. It is poor at junctions and tips, so only the core of each segment is fitted
to the wall, and the cores are then led on to where their axes meet or the vessel ends.
"""

from functools import partial

import numpy as np

from vesselseg.analysis.graph.fitting import fit_to_wall
from vesselseg.analysis.graph.flares import without_rims
from vesselseg.analysis.graph.nodes import node_places
from vesselseg.analysis.graph.pruning import SPUR_RATIO, merge_junctions, prune
from vesselseg.analysis.graph.structure import Graph
from vesselseg.analysis.graph.tracing import trace
from vesselseg.analysis.sparse.arrays import dot, medians_by, ranges, unit
from vesselseg.analysis.sparse.rays import half_widths
from vesselseg.analysis.sparse.skeleton import inscribed_radii
from vesselseg.analysis.sparse.thinning import thin
from vesselseg.analysis.sparse.voxels import VoxelSet
from vesselseg.geometry.grid import Grid

# Tuned on the tubes, helices and forks of benchmarks/measure.py.
_MARGIN_RADII = 1.3  # left out at each end of a core, besides one voxel
_LEAD_POINTS = 9  # of a core, which give the radius at its node
_GENTLE_TURN = np.cos(np.radians(35))


def extract_graph(vessel: VoxelSet, grid: Grid, *, spur_ratio: float = SPUR_RATIO) -> Graph:
    """The graph, in patient coordinates, of a mask whose holes are filled."""
    voxel, step = max(grid.spacing), min(grid.spacing)
    line = thin(vessel.points(), grid.spacing)
    radii = inscribed_radii(line, vessel, grid.shape, grid.spacing)
    thinned = prune(
        trace(line, radii, grid.affine),
        voxel,
        spur_ratio=spur_ratio,
        half_widths=partial(half_widths, vessel, grid),
    )
    if not thinned:
        return thinned
    thinned = without_rims(thinned, vessel, grid)
    cores, owners = fit_to_wall(_cores(thinned, voxel, step), vessel, grid)
    places = node_places(thinned, cores, vessel, owners, grid)
    graph = _led_to(_led_to(cores, places[::2]).reversed(), places[1::2]).reversed()
    graph = merge_junctions(graph, voxel)
    return graph.between(np.zeros(len(graph)), graph.lengths, step)


def _cores(graph: Graph, voxel: float, step: float) -> Graph:
    arms = graph.arms(np.arange(2 * len(graph)))
    near = arms.arc <= 8 * voxel
    at_tips = medians_by(arms.segments[near], arms.radii[near])
    radii = np.where(graph.degrees > 2, arms.radii[arms.firsts], at_tips)
    margins = np.minimum(_MARGIN_RADII * radii + voxel, arms.lengths / 3) * (graph.degrees != 2)
    return graph.between(margins[::2], graph.lengths - margins[1::2], step)


def _led_to(graph: Graph, places: np.ndarray) -> Graph:
    """Each segment begun at its place, less those first points that it would take a sharp turn to pass."""
    leads = graph.points - places[graph.segments]
    onward = dot(unit(leads), unit(np.roll(graph.points, -1, axis=0) - graph.points)) >= _GENTLE_TURN
    onward[graph.firsts] |= ~leads[graph.firsts].any(axis=1)
    passable = np.flatnonzero(onward | (graph.arc >= graph.arc[graph.lasts][graph.segments] / 2))
    firsts = passable[np.searchsorted(passable, graph.firsts)]
    counts = graph.lasts + 1 - firsts
    led = graph.gathered(graph.nodes, counts + 1, ranges(firsts - 1, counts + 1))
    leading = ranges(firsts, counts.clip(max=_LEAD_POINTS))
    led.points[led.firsts] = places
    led.radii[led.firsts] = medians_by(graph.segments[leading], graph.radii[leading])
    return led
