"""Take out of a traced graph what thinning made of bumps and pinholes. Pieces are never lost."""

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np

from vesselseg.analysis.graph import Segment, arms_by_node

SPUR_RATIO = 1.0


def prune(segments: list[Segment], voxel: float, *, spur_ratio: float = SPUR_RATIO) -> list[Segment]:
    """Remove spurs and loops with no real hole. `voxel` is the size of a voxel in mm.

    A spur ends less than `spur_ratio` radii of its parent, and a voxel, beyond the parent's wall.
    """
    while True:
        segments = fuse(segments)
        kept = _without_spurs(_without_tight_loops(segments, voxel), voxel, spur_ratio)
        if len(kept) == len(segments):
            return kept
        segments = kept


def fuse(segments: list[Segment]) -> list[Segment]:
    """Join segments wherever just two meet. A ring on its own keeps one node."""
    arms = arms_by_node(segments)
    used: set[int] = set()
    fused = []
    for node in sorted(arms, key=lambda node: len(arms[node]) == 2):
        onward = arms[node]
        while any(number not in used for number, _ in onward):
            chain: list[Segment] = []
            while free := [(number, arm) for number, arm in onward if number not in used]:
                number, arm = free[0]
                used.add(number)
                chain.append(arm)
                onward = arms[arm.end] if len(arms[arm.end]) == 2 else []
            fused.append(_joined(chain))
            onward = arms[node]
    return fused


def _joined(chain: list[Segment]) -> Segment:
    if len(chain) == 1:
        return chain[0]
    points = np.concatenate([chain[0].points[:1], *(part.points[1:] for part in chain)])
    radii = np.concatenate([chain[0].radii[:1], *(part.radii[1:] for part in chain)])
    return Segment(chain[0].start, chain[-1].end, points, radii)


def _without_spurs(segments: list[Segment], voxel: float, spur_ratio: float) -> list[Segment]:
    arms = arms_by_node(segments)
    spurs = set()
    for around in arms.values():
        if len(around) < 3:
            continue
        reach = {number: _reach(arm) for number, arm in around if len(arms[arm.end]) == 1}
        limit = (1 + spur_ratio) * around[0][1].radii[0] + voxel
        short = sorted((number for number in reach if reach[number] < limit), key=reach.__getitem__)
        spurs.update(short[: len(around) - 2] if len(short) == len(around) else short)
    return [segment for number, segment in enumerate(segments) if number not in spurs]


def _reach(arm: Segment) -> float:
    """How far the arm's wall gets from its start."""
    return float((np.linalg.norm(arm.points - arm.points[0], axis=1) + arm.radii).max())


def _without_tight_loops(segments: list[Segment], voxel: float) -> list[Segment]:
    """Open each loop of one or two segments that is too short to go round a hole two voxels wide."""
    degrees = Counter(node for segment in segments for node in (segment.start, segment.end))
    between = defaultdict(list)
    for segment in segments:
        between[frozenset((segment.start, segment.end))].append(segment)
    tight = set()
    for nodes, parallel in between.items():
        loop = sorted(parallel, key=lambda segment: segment.length)[: len(nodes)]
        if len(loop) < len(nodes) or degrees[loop[0].start] == 2:
            continue
        radius = np.concatenate([segment.radii for segment in loop]).mean()
        if sum(segment.length for segment in loop) < 2 * np.pi * (radius + voxel):
            tight.add(loop[-1])
    return [segment for segment in segments if segment not in tight]


def merge_junctions(segments: list[Segment]) -> list[Segment]:
    """Make one branch point of two that lie within a radius of each other, as at a crossing."""
    while True:
        arms = arms_by_node(segments)
        moves: dict[int, tuple[int, np.ndarray]] = {}
        links = set()
        for link in sorted(segments, key=lambda segment: segment.length):
            nodes = {link.start, link.end} - moves.keys()
            if sum(len(arms[node]) > 2 for node in nodes) == 2 and link.length < link.radii.max():
                moves |= dict.fromkeys(nodes, (link.start, link.points[[0, -1]].mean(axis=0)))
                links.add(link)
        if not links:
            return segments
        segments = [
            _moved(_moved(segment, moves).reversed(), moves).reversed()
            for segment in segments
            if segment not in links
        ]


def _moved(arm: Segment, moves: dict[int, tuple[int, np.ndarray]]) -> Segment:
    """The arm led on to its start's new node and place, if that has one."""
    if arm.start not in moves:
        return arm
    node, place = moves[arm.start]
    return replace(arm, start=node, points=np.vstack([place, arm.points[1:]]))
