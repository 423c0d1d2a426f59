"""The vessel graph: a list of segments that meet at numbered nodes. Loops and parallel segments may occur."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from vesselseg.analysis.voxels import CENTRE, VoxelSet


@dataclass(frozen=True, eq=False)
class Segment:
    """A stretch of vessel from node `start` to node `end`: `points` (N ≥ 2, 3) and `radii` (N,), in mm."""

    start: int
    end: int
    points: np.ndarray
    radii: np.ndarray

    @cached_property
    def arc(self) -> np.ndarray:
        """The distance along the path to each point."""
        return np.concatenate([[0], np.linalg.norm(self.points[1:] - self.points[:-1], axis=1).cumsum()])

    @property
    def length(self) -> float:
        return float(self.arc[-1])

    @property
    def chord(self) -> float:
        return float(np.linalg.norm(self.points[-1] - self.points[0]))

    @cached_property
    def shares(self) -> np.ndarray:
        """The length of path that is nearest to each point."""
        return np.diff(np.concatenate([[0], (self.arc[1:] + self.arc[:-1]) / 2, self.arc[-1:]]))

    def reversed(self) -> "Segment":
        return Segment(self.end, self.start, self.points[::-1], self.radii[::-1])

    def sampled(self, arc: np.ndarray) -> "Segment":
        """The same path with its points at the given distances along it."""
        points = np.stack([np.interp(arc, self.arc, column) for column in self.points.T], axis=1)
        return replace(self, points=points, radii=np.interp(arc, self.arc, self.radii))

    def between(self, first: float, last: float, step: float) -> "Segment":
        """A part of the path, with three or more evenly spaced points at most `step` apart."""
        return self.sampled(np.linspace(first, last, max(int((last - first) / step) + 2, 3)))

    def heading(self, span: float) -> np.ndarray:
        """The unit vector that points out of the start, judged over the first `span` mm."""
        return unit(self.points[0] - self.sampled(np.array([span])).points[0])


def unit(vectors: np.ndarray) -> np.ndarray:
    """Vectors (..., 3) scaled to length 1. A null vector stays null."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / np.where(lengths > 0, lengths, 1)


def arms_by_node(segments: Iterable[Segment]) -> dict[int, list[tuple[int, Segment]]]:
    """For each node, its segments' places in the list, with each segment turned to start at the node."""
    arms = defaultdict(list)
    for number, segment in enumerate(segments):
        arms[segment.start].append((number, segment))
        arms[segment.end].append((number, segment.reversed()))
    return dict(arms)


def group_by_segment(segments: Sequence[Segment], owners: np.ndarray) -> list[np.ndarray]:
    """For each segment, the places in `owners` that name its points, which count through all segments."""
    order = np.argsort(owners, kind="stable")
    firsts = np.cumsum([len(segment.points) for segment in segments[:-1]], dtype=np.intp)
    return np.split(order, np.searchsorted(owners[order], firsts))


def groups_of(links: np.ndarray, count: int) -> np.ndarray:
    """A group number for each of `count` items, given the pairs (N, 2) that belong together."""
    matrix = coo_array((np.ones(len(links), bool), tuple(links.T)), shape=(count, count))
    return connected_components(matrix, directed=False)[1]


def pieces_of(segments: Sequence[Segment]) -> np.ndarray:
    """For each segment, the number from 0 of the connected piece that it lies in."""
    links = np.array([(segment.start, segment.end) for segment in segments], np.intp).reshape(-1, 2)
    return np.unique(groups_of(links, links.max(initial=0) + 1)[links[:, 0]], return_inverse=True)[1]


def trace(line: np.ndarray, radii: np.ndarray, affine: np.ndarray) -> list[Segment]:
    """Split centreline voxels (N, 3), given in C order, at their junctions.

    Junction voxels that touch are one node. A piece with no line to it is a segment of length 0.
    """
    links = _touching(line)
    degrees = np.bincount(links[:, 0], minlength=len(line))
    is_node = degrees != 2
    inside_junction = (degrees[links] > 2).all(axis=1)
    nodes = groups_of(links[inside_junction], len(line))
    # Every voxel of a node stands at the node's centre, with its largest radius.
    sums = np.stack([np.bincount(nodes, column) for column in line.T], axis=1)
    places = (sums / np.bincount(nodes)[:, None])[nodes] @ affine[:3, :3].T + affine[:3, 3]
    widest = np.zeros(len(line))
    np.maximum.at(widest, nodes, radii)
    radii = widest[nodes]

    paths = _walk(links[~inside_junction], is_node)
    segments = [Segment(int(nodes[p[0]]), int(nodes[p[-1]]), places[p], radii[p]) for p in paths]
    reached = {node for segment in segments for node in (segment.start, segment.end)}
    lone = {int(nodes[voxel]): voxel for voxel in np.flatnonzero(is_node) if nodes[voxel] not in reached}
    return segments + [
        Segment(node, node + len(line), places[[voxel] * 2], radii[[voxel] * 2])
        for node, voxel in lone.items()
    ]


def _touching(line: np.ndarray) -> np.ndarray:
    """All ordered pairs (M, 2) of voxels that share a face, an edge or a corner."""
    voxels = VoxelSet(line)
    around = voxels.keys[:, None] + np.delete(voxels.offsets, CENTRE)
    first, step = np.nonzero(voxels.filled[around])
    return np.stack([first, np.searchsorted(voxels.keys, around[first, step])], axis=1)


def _walk(links: np.ndarray, is_node: np.ndarray) -> list[list[int]]:
    """The chains of voxels from node to node, and then the rings that have no node."""
    unused: dict[int, list[int]] = defaultdict(list)
    for voxel, neighbour in links.tolist():
        unused[voxel].append(neighbour)
    paths = []
    for first in np.argsort(~is_node, kind="stable").tolist():
        while unused[first]:
            path = [first]
            while len(path) == 1 or not (is_node[path[-1]] or path[-1] == first):
                path.append(unused[path[-1]].pop())
                unused[path[-1]].remove(path[-2])
            paths.append(path)
    return paths
