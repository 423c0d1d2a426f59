"""From a line of voxels to segments that run from node to node."""

import numpy as np

from vesselseg.analysis.graph.structure import Graph
from vesselseg.analysis.sparse.arrays import linked_groups, maxima_by, means_by
from vesselseg.analysis.sparse.voxels import CENTRE, VoxelSet

_SPONGE_CUBE = 4  # voxels a side. A junction with more voxels than fill such a cube is a sponge


def trace(line: np.ndarray, radii: np.ndarray, affine: np.ndarray) -> Graph:
    """Split centreline voxels (N, 3), given in C order, at their junctions.

    Junction voxels that touch are one node, at their centre and with their largest radius. A piece with no
    line to it is a segment of length 0.
    """
    nodes, links = _nodes_and_links(line)
    count = int(nodes.max(initial=-1)) + 1
    places = means_by(nodes, line, count) @ affine[:3, :3].T + affine[:3, 3]
    lone = np.flatnonzero(np.bincount(links.ravel(), minlength=count) == 0)
    links = np.concatenate([links, np.column_stack([lone, lone + count])], dtype=np.intp)
    points = links.ravel() % max(count, 1)
    return fuse(Graph(links, np.full(len(links), 2), places[points], maxima_by(nodes, radii, count)[points]))


def _nodes_and_links(line: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The node of each voxel, and the pairs (M, 2) of nodes that touch.

    In a sponge, such as thinned noise, junctions touch across the whole scan. It is cut into small cubes.
    """
    links = _touching(line)
    in_junction = (np.bincount(links.ravel())[links] > 2).all(axis=1)
    nodes = linked_groups(links[in_junction], len(line))
    is_cut = in_junction & (np.bincount(nodes)[nodes[links[:, 0]]] > _SPONGE_CUBE**3)
    if is_cut.any():
        is_cut &= (line[links[:, 0]] // _SPONGE_CUBE != line[links[:, 1]] // _SPONGE_CUBE).any(axis=1)
        nodes = linked_groups(links[in_junction & ~is_cut], len(line))
    return nodes, np.concatenate(
        [nodes[links[~in_junction]], np.unique(np.sort(nodes[links[is_cut]]), axis=0)]
    )


def _touching(line: np.ndarray) -> np.ndarray:
    """The pairs (M, 2) of voxels that share a face, an edge or a corner."""
    voxels = VoxelSet(line)
    later = voxels.keys[:, None] + voxels.offsets[CENTRE + 1 :]
    first, step = np.nonzero(voxels.filled[later])
    return np.column_stack([first, np.searchsorted(voxels.keys, later[first, step])])


def fuse(graph: Graph) -> Graph:
    """Join segments wherever just two meet. A ring on its own keeps one node."""
    heads, places = _chains(graph)
    arms = np.flatnonzero(heads < heads[np.arange(len(heads)) ^ 1])  # of a chain's two directions, one
    arms = arms[np.argsort(heads[arms] * len(heads) + places[arms])]
    parts, begins = graph.arms(arms), places[arms] == 0
    nodes = np.column_stack([parts.nodes[begins, 0], parts.nodes[np.roll(begins, -1), 1]])
    counts = np.add.reduceat(parts.counts - 1, np.flatnonzero(begins)) + 1
    return parts.gathered(nodes, counts, np.delete(np.arange(len(parts.points)), parts.firsts[~begins]))


def _chains(graph: Graph) -> tuple[np.ndarray, np.ndarray]:
    """For each arm, a number for the chain of arms that it lies in, and its place from 0 in that.

    A chain's number is the lowest of its arms', where those that begin a chain rank below all others. Each
    round looks twice as far back for it.
    """
    before, carries_on = np.arange(len(graph.arm_nodes)), graph.degrees == 2
    heads, places, reach = before + carries_on * len(before), np.zeros_like(before), 1
    pairs = before[carries_on][np.argsort(graph.arm_nodes[carries_on])].reshape(-1, 2)
    before[pairs] = pairs[:, ::-1] ^ 1
    while (lower := heads[before] < heads).any():
        heads, places = np.minimum(heads[before], heads), np.where(lower, places[before] + reach, places)
        before, reach = before[before], 2 * reach
    return heads, places
