"""The vessel graph: segments that meet at numbered nodes. Loops and parallel segments may occur."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vesselseg.analysis.sparse.arrays import linked_groups, maxima_by, nearest, norm, quick_tree, ranges, unit


@dataclass(frozen=True, eq=False)
class Graph:
    """Segment n runs from `nodes[n, 0]` to `nodes[n, 1]` through `counts[n]` points, which are two or more.

    The `points` (N, 3) and `radii` (N,) of all segments follow each other, in mm. An arm is a segment seen
    from one of its nodes: arm 2n is segment n, and arm 2n + 1 is the same backwards.
    """

    nodes: np.ndarray
    counts: np.ndarray
    points: np.ndarray
    radii: np.ndarray

    def __len__(self) -> int:
        return len(self.counts)

    @cached_property
    def lasts(self) -> np.ndarray:
        """The number of each segment's last point."""
        return self.counts.cumsum() - 1

    @cached_property
    def firsts(self) -> np.ndarray:
        return self.lasts + 1 - self.counts

    @cached_property
    def segments(self) -> np.ndarray:
        """The segment of each point."""
        return np.repeat(np.arange(len(self)), self.counts)

    @cached_property
    def arm_nodes(self) -> np.ndarray:
        """The node that each arm starts at."""
        return self.nodes.ravel()

    @cached_property
    def arm_points(self) -> np.ndarray:
        """The number of the point that each arm starts at."""
        return np.column_stack([self.firsts, self.lasts]).ravel()

    @cached_property
    def degrees(self) -> np.ndarray:
        """For each arm, how many arms start at its node."""
        return np.bincount(self.arm_nodes)[self.arm_nodes]

    @cached_property
    def steps(self) -> np.ndarray:
        """The distance of each point from the one before it in its segment."""
        steps = norm(np.diff(self.points, axis=0, prepend=self.points[:1]))
        steps[self.firsts] = 0
        return steps

    @cached_property
    def _walked(self) -> np.ndarray:
        return self.steps.cumsum()

    @cached_property
    def arc(self) -> np.ndarray:
        """The distance along its segment to each point."""
        return self._walked - self._walked[self.firsts][self.segments]

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.add.reduceat(self.steps, self.firsts)

    @cached_property
    def shares(self) -> np.ndarray:
        """The length of path that is nearest to each point."""
        return (self.steps + np.roll(self.steps, -1)) / 2

    @cached_property
    def arc_from_ends(self) -> np.ndarray:
        """The distances (N, 2) along its segment from each point to the start and to the end."""
        return np.column_stack([self.arc, self.lengths[self.segments] - self.arc])

    @property
    def node_radii(self) -> np.ndarray:
        """For each arm, the radius of the widest arm at its node."""
        count = self.nodes.max(initial=0) + 1
        return maxima_by(self.arm_nodes, self.radii[self.arm_points], count)[self.arm_nodes]

    @property
    def mean_radii(self) -> np.ndarray:
        return np.add.reduceat(self.radii, self.firsts) / self.counts

    @property
    def least_radii(self) -> np.ndarray:
        return np.minimum.reduceat(self.radii, self.firsts)

    @property
    def greatest_radii(self) -> np.ndarray:
        return np.maximum.reduceat(self.radii, self.firsts)

    def pieces(self) -> np.ndarray:
        """For each segment, a number for the connected piece that it lies in."""
        return linked_groups(self.nodes, self.nodes.max(initial=0) + 1)[self.nodes[:, 0]]

    def gathered(self, nodes: np.ndarray, counts: np.ndarray, points: np.ndarray) -> Graph:
        """A graph through the points with the given numbers."""
        return Graph(nodes, counts, self.points.take(points, axis=0), self.radii[points])

    def points_of_arms(self, arms: np.ndarray) -> np.ndarray:
        """The numbers of the points along each of the arms in turn."""
        counts = self.counts[arms // 2]
        onward = np.repeat(1 - arms % 2 * 2, counts) * ranges(0, counts)
        return np.repeat(self.arm_points[arms], counts) + onward

    def arms(self, arms: np.ndarray) -> Graph:
        """A graph whose segments are the given arms."""
        nodes = self.arm_nodes[np.column_stack([arms, arms ^ 1])]
        return self.gathered(nodes, self.counts[arms // 2], self.points_of_arms(arms))

    def without(self, segments: np.ndarray) -> Graph:
        return self.arms(2 * np.delete(np.arange(len(self)), segments))

    def reversed(self) -> Graph:
        return self.arms(2 * np.arange(len(self)) + 1)

    def along(self, segments: np.ndarray, distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The places (N, 3) and radii (N,) at `distances` along `segments`, or else at their ends."""
        firsts = self.firsts[segments]
        walked = self._walked[firsts] + distances
        after = np.searchsorted(self._walked, walked).clip(firsts + 1, self.lasts[segments])
        steps = self.steps[after]
        back = (self._walked[after] - walked).clip(0, steps) / np.where(steps > 0, steps, 1)
        ahead, behind = self.points.take(after, axis=0), self.points.take(after - 1, axis=0)
        radii = self.radii[after] + back * (self.radii[after - 1] - self.radii[after])
        return ahead + back[:, None] * (behind - ahead), radii

    def between(self, first: np.ndarray, last: np.ndarray, step: float) -> Graph:
        """A part of each segment, with three or more evenly spaced points at most `step` apart."""
        counts = ((last - first) / step + 2).astype(np.intp).clip(min=3)
        segments = np.repeat(np.arange(len(self)), counts)
        distances = first[segments] + ranges(0, counts) * ((last - first) / (counts - 1))[segments]
        return Graph(self.nodes, counts, *self.along(segments, distances))

    def headings(self, spans: np.ndarray) -> np.ndarray:
        """The unit vector that points out of each segment's start, judged over its first `spans` mm."""
        return unit(self.points[self.firsts] - self.along(np.arange(len(self)), spans)[0])

    def tangents(self, spans: np.ndarray) -> np.ndarray:
        """The unit direction (N, 3) at each point, from `spans` (N,) mm before it to as far after it."""
        ahead, behind = (self.along(self.segments, self.arc + span)[0] for span in (spans, -spans))
        return unit(ahead - behind)

    def owners(self, places: np.ndarray) -> np.ndarray:
        """For each place (N, 3) the point of least d² − r², so a thin vessel takes no part of a thick one."""
        lifted = np.column_stack([self.points, np.sqrt((self.radii**2).max(initial=0) - self.radii**2)])
        return nearest(quick_tree(lifted), np.column_stack([places, np.zeros(len(places))]))[1]
