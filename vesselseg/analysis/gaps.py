"""Repair broken vessels: join ends that point at each other, where the probabilities show a vessel."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from vesselseg.analysis.gap_ends import Candidate, find_candidates
from vesselseg.analysis.gap_paths import likeliest_paths
from vesselseg.analysis.graph import trace
from vesselseg.analysis.pruning import prune
from vesselseg.analysis.skeleton import centreline
from vesselseg.analysis.voxels import nonzero_points, within


@dataclass(frozen=True, eq=False)
class Bridge:
    """`path` (N, 3) holds touching voxels from the mask on one side of a gap to the mask on the other.

    The length and the probabilities (0 to 1) are those of the gap itself.
    """

    path: np.ndarray
    length_mm: float
    radius_mm: float
    lowest_probability: float
    mean_probability: float

    @property
    def start(self) -> tuple[int, ...]:
        return tuple(self.path[0].tolist())

    @property
    def end(self) -> tuple[int, ...]:
        return tuple(self.path[-1].tolist())


def find_bridges(
    mask: np.ndarray,
    probability: np.ndarray,
    spacing: Sequence[float],
    *,
    max_gap_mm: float,
    min_probability: float,
) -> list[Bridge]:
    """The gaps of `mask` that a path crosses without falling under `min_probability` (0 to 1).

    `probability` is the foreground's, as uint8 from 0 to 255. Each free end gets one bridge at most. It
    leads to an end that faces it, or to the side of a piece that is not connected in another way.
    """
    size = np.array(spacing, float)
    voxel = float(size.prod() ** (1 / 3))
    segments = prune(trace(*centreline(mask, spacing), np.diag([*size, 1])), voxel)
    candidates = find_candidates(segments, nonzero_points(mask) * size, max_gap_mm, voxel) if segments else []
    if not candidates:
        return []
    starts, stops = (
        np.array([(candidate.start, candidate.stop) for candidate in candidates]) / size
    ).swapaxes(0, 1)
    least = max(math.ceil(255 * min_probability - 1e-6), 1)
    offers = [
        (candidate, bridge)
        for candidate, path in zip(
            candidates, likeliest_paths(starts, stops, mask, probability, least), strict=True
        )
        if path is not None
        and (bridge := _bridge_on(path, mask, probability, size, candidate.radius))
        and bridge.length_mm <= max_gap_mm * (1 + 1e-5)
    ]
    return _best_of(offers)


def _bridge_on(
    path: np.ndarray, mask: np.ndarray, probability: np.ndarray, size: np.ndarray, radius: float
) -> Bridge | None:
    """The part of a path from where it first leaves the mask to where it last enters it, if it does."""
    inside = mask[tuple(path.T)] != 0
    outside = np.flatnonzero(
        ~inside & np.maximum.accumulate(inside) & np.maximum.accumulate(inside[::-1])[::-1]
    )
    if not len(outside):
        return None
    crossing = path[outside[0] - 1 : outside[-1] + 2]
    chord = crossing[-1] - crossing[0]
    if np.abs(chord).max() < 2:
        return None
    length = np.linalg.norm(chord * size) * (1 - 1 / np.abs(chord).max())  # less the two half voxels
    evidence = probability[tuple(path[outside].T)] / 255
    return Bridge(crossing, float(length), float(radius), float(evidence.min()), float(evidence.mean()))


def _best_of(offers: list[tuple[Candidate, Bridge]]) -> list[Bridge]:
    """Take offers from the surest on: end to end before end to side, then short and likely first."""

    def doubt(offer: tuple[Candidate, Bridge]) -> tuple[int, float]:
        return -len(offer[0].ends), offer[1].length_mm / offer[1].mean_probability

    used: set[int] = set()
    joined: dict[int, set[int]] = {}  # for a piece, all the pieces that bridges have joined to it
    bridges = []
    for candidate, bridge in sorted(offers, key=doubt):
        smaller, larger = sorted((joined.setdefault(piece, {piece}) for piece in candidate.pieces), key=len)
        if candidate.ends & used or (smaller is larger and len(candidate.ends) == 1):
            continue
        used |= candidate.ends
        if smaller is not larger:
            larger |= smaller
            joined |= dict.fromkeys(smaller, larger)
        bridges.append(bridge)
    return bridges


def draw_bridges(label_map: np.ndarray, bridges: Iterable[Bridge], spacing: Sequence[float]) -> np.ndarray:
    """Draw into the background of `label_map`, in place, and return it. Each half takes its end's class."""
    size = np.array(spacing, float)
    for bridge in bridges:
        reach = (bridge.radius_mm / size).astype(int)
        box = np.indices(2 * reach + 1).reshape(3, -1).T - reach
        ball = box[np.linalg.norm(box * size, axis=1) <= bridge.radius_mm]
        halves = np.array_split(bridge.path, 2)
        for half, value in zip(halves, (label_map[bridge.start], label_map[bridge.end]), strict=True):
            tube = (half[:, None] + ball).reshape(-1, 3)
            index = tuple(tube[within(tube, label_map.shape)].T)
            label_map[index] = np.where(label_map[index], label_map[index], value)
    return label_map
