"""Repair broken vessels: join ends that point at each other, where the probabilities show a vessel."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from vesselseg.analysis.gaps.ends import find_candidates
from vesselseg.analysis.gaps.paths import likeliest_paths
from vesselseg.analysis.graph.pruning import prune
from vesselseg.analysis.graph.tracing import trace
from vesselseg.analysis.sparse.skeleton import inscribed_radii
from vesselseg.analysis.sparse.thinning import thin
from vesselseg.analysis.sparse.voxels import STEPS, VoxelSet, nonzero_points, within

_NEARNESS = np.exp(-np.abs(STEPS).sum(axis=1))  # of a neighbour across a face, an edge or a corner
_HALO_SAMPLE = 4000
# Tuned on the broken phantoms of benchmarks/gaps.py.
_OVER_HALO, _OVER_NOISE = 1.25, 0.04  # the factor and margin by which a bridge must beat the halo
_SPUR_RATIO = 0.3  # lower than for measuring: the stump of a broken branch is worth keeping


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
    """Find the gaps in a mask that the network's probabilities show a vessel across.

    Each free end gets one bridge at most. It leads to an end that faces it, or to the side of a vessel that
    it heads for.

    Parameters
    ----------
    mask : (I, J, K) ndarray
        Vessel wherever it is not 0.
    probability : (I, J, K) ndarray of uint8
        Of the foreground, from 0 to 255.
    spacing : sequence of 3 floats
        The voxel size along each axis, in mm.
    max_gap_mm : float
        The longest gap to bridge.
    min_probability : float
        From 0 to 1. Every voxel of a bridge must reach it.

    Returns
    -------
    list of Bridge
        The surest first.
    """
    size, points = np.array(spacing, float), nonzero_points(mask)
    vessel, voxel = VoxelSet(points), float(size.prod() ** (1 / 3))
    line = thin(points, spacing)
    traced = trace(line, inscribed_radii(line, vessel, mask.shape, spacing), np.diag([*size, 1]))
    graph = prune(traced, voxel, spur_ratio=_SPUR_RATIO)
    candidates = find_candidates(graph, points * size, max_gap_mm, voxel)
    pairs = candidates["points"] / size
    least = max(math.ceil(255 * min_probability - 1e-6), 1)
    paths = likeliest_paths(pairs[:, 0], pairs[:, 1], mask, probability, least)
    halo = _Halo(vessel, probability)
    offers = [
        (candidate, bridge)
        for candidate, path in zip(candidates, paths, strict=True)
        if path is not None
        and (bridge := _bridge_on(path, mask, probability, size, candidate["radius"]))
        and bridge.length_mm <= max_gap_mm * (1 + 1e-5)
        and (candidate["evident"] or halo.is_exceeded_by(bridge))
    ]
    return _best_of(offers)


class _Halo:
    """The probability that a network spills around any vessel. It grows with a voxel's vessel neighbours."""

    def __init__(self, vessel: VoxelSet, probability: np.ndarray) -> None:
        self._vessel = vessel
        keys = vessel.halo()
        sample = vessel.points_of(keys[:: len(keys) // _HALO_SAMPLE + 1])
        sample = sample[within(sample, probability.shape)]
        spills = probability[tuple(sample.T)] / 255 / self._contact(sample)
        self._per_contact = np.median(spills) if len(spills) else 0

    def _contact(self, points: np.ndarray) -> np.ndarray:
        return (
            self._vessel.holds((points[:, None] + STEPS).reshape(-1, 3)).reshape(-1, len(STEPS)) @ _NEARNESS
        )

    def is_exceeded_by(self, bridge: Bridge) -> bool:
        """If not, the bridge may just creep through the halos of two vessels that pass each other."""
        gap = bridge.path[~self._vessel.holds(bridge.path)]
        expected = self._per_contact * self._contact(gap).mean()
        return bool(bridge.mean_probability >= _OVER_HALO * expected + _OVER_NOISE)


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
    probabilities = probability[tuple(path[outside].T)] / 255
    return Bridge(
        crossing, float(length), float(radius), float(probabilities.min()), float(probabilities.mean())
    )


def _best_of(offers: list[tuple[np.void, Bridge]]) -> list[Bridge]:
    """Take offers from the surest on: end to end before end to side, then short and likely first."""

    def rank(offer: tuple[np.void, Bridge]) -> tuple[int, float]:
        return -len(set(offer[0]["ends"])), offer[1].length_mm / offer[1].mean_probability

    used: set[int] = set()
    joined: dict[int, set[int]] = {}  # for a piece, all the pieces that bridges have joined to it
    bridges = []
    for candidate, bridge in sorted(offers, key=rank):
        ends, pieces = set(candidate["ends"].tolist()), candidate["pieces"].tolist()
        smaller, larger = sorted((joined.setdefault(piece, {piece}) for piece in pieces), key=len)
        is_second_link = smaller is larger and pieces[0] != pieces[1]
        if ends & used or (is_second_link and len(ends) == 1):
            continue
        used |= ends
        if smaller is not larger:
            larger |= smaller
            joined |= dict.fromkeys(smaller, larger)
        bridges.append(bridge)
    return bridges


def draw_bridges(label_map: np.ndarray, bridges: Iterable[Bridge], spacing: Sequence[float]) -> np.ndarray:
    """Draw bridges into the background of a label map. Each half of a bridge takes the class of its end.

    Parameters
    ----------
    label_map : (I, J, K) ndarray
        Class numbers. It is changed in place.
    bridges : iterable of Bridge
        From `find_bridges`.
    spacing : sequence of 3 floats
        The voxel size along each axis, in mm.

    Returns
    -------
    (I, J, K) ndarray
        `label_map` itself.
    """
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
