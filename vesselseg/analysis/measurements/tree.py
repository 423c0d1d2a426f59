"""From a label map to its vessel tree, with all that is measured at each point and segment."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from vesselseg.analysis.graph.bends import curvatures
from vesselseg.analysis.graph.borders import settled_classes, split_at_borders
from vesselseg.analysis.graph.extraction import extract_graph
from vesselseg.analysis.graph.hierarchy import find_roots, hierarchy
from vesselseg.analysis.graph.holes import fill_holes
from vesselseg.analysis.graph.seams import open_seams
from vesselseg.analysis.graph.structure import Graph
from vesselseg.analysis.lumen.lesions import Lesion, find_lesions
from vesselseg.analysis.lumen.sections import Sections, cross_sections
from vesselseg.analysis.sparse.pieces import count_pieces
from vesselseg.analysis.sparse.voxels import nearest_labelled
from vesselseg.io.scans import Scan


@dataclass(frozen=True, eq=False)
class VesselTree:
    """The segments of `graph` end at class borders, run away from their root, and come longest first.

    Its nodes count from 1, and its radii are half the sections' diameters.
    """

    graph: Graph
    sections: Sections
    curvatures: np.ndarray  # by point, in 1/mm
    classes: np.ndarray  # by segment, as are the next three
    parents: np.ndarray  # −1 at a root
    orders: np.ndarray
    volumes: np.ndarray  # mm³
    stenoses: list[Lesion]
    widenings: list[Lesion]
    specks: int


def trace_tree(
    mask: Scan, indices: np.ndarray, scan: Scan | None, roots: np.ndarray, spur_ratio: float
) -> VesselTree:
    """`indices` (N, 3) are the voxels of `mask` that are not 0, and `roots` (M, 3) are places in mm."""
    grid, voxel = mask.grid, max(mask.grid.spacing)
    vessel, seams = open_seams(mask, indices)
    count = count_pieces(vessel)
    fill_holes(vessel, grid)
    fitted = extract_graph(vessel, grid, spur_ratio=spur_ratio)
    pieces = fitted.pieces()
    is_speck = (np.bincount(pieces)[pieces] == 1) & (fitted.lengths < 2 * fitted.least_radii)
    owners = fitted.owners(grid.to_patient(indices))
    volumes = (
        np.bincount(owners, minlength=len(fitted.points))[~is_speck[fitted.segments]] * grid.voxel_volume
    )
    whole = fitted.without(np.flatnonzero(is_speck))

    # A class border is no end to a stenosis or a bend, so these are measured before the segments are cut.
    classes = mask.voxels[nearest_labelled(whole.points, mask.voxels, grid)].astype(np.intp)
    sections = cross_sections(whole, list(seams.lumens(vessel, classes)), grid, scan)
    whole = replace(whole, radii=sections.diameters / 2)
    classes = settled_classes(whole, classes, voxel)
    split, sources = split_at_borders(whole, classes)
    graph, points, parents, orders = _rooted(split, roots)
    sources = sources[points]
    moved_to = np.zeros(len(whole.points), np.intp)
    moved_to[sources] = np.arange(len(sources))
    stenoses, widenings = (
        [found._replace(point=moved_to[found.point]) for found in lesions]
        for lesions in find_lesions(whole, sections)
    )
    return VesselTree(
        graph,
        sections.at(sources),
        curvatures(whole, voxel)[sources],
        classes[sources[graph.firsts]],
        parents,
        orders,
        np.bincount(graph.segments[moved_to], volumes, len(graph)),
        stenoses,
        widenings,
        count - len(np.unique(pieces[~is_speck])),
    )


def numbered(names: np.ndarray) -> np.ndarray:
    """From 1, in the order of first appearance."""
    return pd.factorize(names)[0] + 1


def _rooted(graph: Graph, roots: np.ndarray) -> tuple[Graph, np.ndarray, np.ndarray, np.ndarray]:
    """The graph in the order of `VesselTree`, the old number of each point, and the parents and orders."""
    if not graph:
        return graph, graph.counts, graph.counts, graph.counts
    arms, parents, orders = hierarchy(graph, find_roots(graph, roots))
    longest_first = np.argsort(-graph.lengths, kind="stable")
    arms, parents = arms[longest_first], parents[longest_first]
    rooted = graph.arms(arms)
    return (
        replace(rooted, nodes=numbered(rooted.arm_nodes).reshape(-1, 2)),
        graph.points_of_arms(arms),
        np.where(parents >= 0, np.argsort(longest_first)[parents], -1),
        orders[longest_first],
    )
