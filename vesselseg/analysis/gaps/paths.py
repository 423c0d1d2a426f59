"""The likeliest way through a probability map between pairs of nearby voxels, for many pairs at once."""

import numpy as np

from vesselseg.analysis.sparse.arrays import unit
from vesselseg.analysis.sparse.voxels import within

_STEP = 0.5  # in voxels, ahead and sideways: fine enough that successive voxels touch
_HALF_WIDTH = 4  # steps to each side of the straight line
_STRAY_COST = 0.02  # per squared voxel off that line. Tuned on the broken phantoms of benchmarks/gaps.py
_BATCH = 32


def likeliest_paths(
    starts: np.ndarray, stops: np.ndarray, mask: np.ndarray, probability: np.ndarray, least: int
) -> list[np.ndarray | None]:
    """For index pairs (N, 3), the voxels (M, 3) of each cheapest path, or None where there is none.

    A step is free inside `mask`, barred where `probability` (uint8) is under `least`, and else costs −log p.
    """
    step_costs = np.where(np.arange(256) < least, np.inf, -np.log(np.arange(256).clip(1) / 255)).astype(
        np.float32
    )
    order = np.argsort(np.linalg.norm(stops - starts, axis=1))
    paths: list[np.ndarray | None] = [None] * len(order)
    for first in range(0, len(order), _BATCH):
        batch = order[first : first + _BATCH]
        voxels = _corridors(starts[batch], stops[batch])
        index = tuple(voxels[..., axis].clip(0, size - 1) for axis, size in enumerate(mask.shape))
        costs = np.where(
            within(voxels, mask.shape), np.where(mask[index], 0, step_costs[probability[index]]), np.inf
        )
        lanes, passable = _cheapest_lanes(costs)
        for row in np.flatnonzero(passable):
            path = voxels[np.arange(len(voxels)), row, lanes[:, row, 0], lanes[:, row, 1]]
            paths[batch[row]] = path[np.r_[True, np.diff(path, axis=0).any(axis=1)]].astype(np.intp)
    return paths


def _corridors(starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """The voxels (steps, N, width, width, 3) on square cross-sections along each straight line."""
    chords = stops - starts
    steps = int(np.linalg.norm(chords, axis=1).max() / _STEP) + 2
    centres = np.linspace(starts, stops, steps, dtype=np.float32)
    across = unit(np.cross(chords, np.eye(3)[np.abs(chords).argmin(axis=1)]))
    up = unit(np.cross(chords, across))
    lanes = _STEP * np.arange(-_HALF_WIDTH, _HALF_WIDTH + 1)
    section = lanes[:, None, None] * across[:, None, None] + lanes[:, None] * up[:, None, None]
    return np.floor(centres[:, :, None, None] + (section + 0.5).astype(np.float32)).astype(np.int32)


def _cheapest_lanes(costs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Viterbi's algorithm from middle to middle of `costs` (steps, N, width, width), a lane at a time.

    Gives the lanes (steps, N, 2), and whether (N,) the cost is finite.
    """
    steps, count = costs.shape[:2]
    stray = _STRAY_COST * (_STEP * np.arange(-_HALF_WIDTH, _HALF_WIDTH + 1)) ** 2
    costs = costs + (stray[:, None] + stray).astype(np.float32)
    totals = np.full((steps, count, len(stray) + 2, len(stray) + 2), np.inf, np.float32)
    totals[0, :, _HALF_WIDTH + 1, _HALF_WIDTH + 1] = 0
    for step in range(1, steps):
        before = totals[step - 1]
        before = np.minimum(np.minimum(before[:, :-2], before[:, 2:]), before[:, 1:-1])
        before = np.minimum(np.minimum(before[..., :-2], before[..., 2:]), before[..., 1:-1])
        totals[step, :, 1:-1, 1:-1] = before + costs[step]

    moves, rows = np.array(list(np.ndindex(3, 3))), np.arange(count)
    lanes = np.full((steps, count, 2), _HALF_WIDTH)
    for step in range(steps - 1, 0, -1):
        options = lanes[step, :, None] + moves
        best = totals[step - 1, rows[:, None], options[..., 0], options[..., 1]].argmin(axis=1)
        lanes[step - 1] = (options[rows, best] - 1).clip(0, 2 * _HALF_WIDTH)
    return lanes, np.isfinite(totals[-1, :, _HALF_WIDTH + 1, _HALF_WIDTH + 1])
