"""How far a model doubts its own mask, and where."""

import numpy as np
from pydantic import BaseModel

from vesselseg.geometry.grid import Grid
from vesselseg.geometry.pieces import Pieces
from vesselseg.postprocessing.segmentation import CERTAIN

_LEAST_DOUBT = 0.1  # below it, the sheer volume of the background would outweigh the vessels
_WALL_WEIGHT = 0.05  # a wall that is one voxel off matters less than a missed or a false vessel
_CELL_VOXELS = 8
_PLACES = 20
# Chosen on head MRA and two-photon stacks, where most faint vessels outside the mask are rightly left out.
_LOOSE_WEIGHT = 0.03  # of one that does not join the mask
_MOST_MISSED = 4  # places that ask about one, unless nothing else is in doubt
_MOST_VOXELS = 2**21  # a poor model doubts half the scan, and a sample of that says as much


class Place(BaseModel):
    voxel: tuple[int, int, int]
    question: str
    weight: float  # about as many voxels as may be wrong there, walls aside


class MaskUncertainty(BaseModel):
    uncertainty: float  # the 1 − Dice that the model itself expects
    places: list[Place]


def estimate_uncertainty(
    mask: np.ndarray, probabilities: np.ndarray, threshold: float, grid: Grid
) -> MaskUncertainty:
    """`probabilities` are bytes, with a last axis if there are several classes. `threshold` is even odds."""
    per_class = probabilities.reshape(*mask.shape, -1)
    vessel = per_class[..., 0] if per_class.shape[3] == 1 else per_class.sum(axis=3, dtype=np.uint16)
    chances = _recentred(np.arange(CERTAIN + 1) / CERTAIN, threshold)
    is_possible = (vessel >= int(np.searchsorted(chances, _LEAST_DOUBT))) | (mask != 0)
    possible = np.flatnonzero(is_possible.T)  # in the order of a scan's memory
    stride = 1 + len(possible) // _MOST_VOXELS
    points = np.column_stack(np.unravel_index(possible[::stride], mask.shape, order="F"))
    at = tuple(points.T)
    marked, chance = mask[at] != 0, chances.take(vessel[at], mode="clip")
    right_class = per_class[at].max(axis=1) / np.maximum(vessel[at], 1)
    doubt = np.where(marked, 1 - chance * right_class, chance)
    doubt[doubt < _LEAST_DOUBT] = 0
    uncertainty = doubt.sum() / (marked.sum() + chance.sum()) if marked.any() else 1.0

    steps = np.concatenate([np.eye(3, dtype=int), -np.eye(3, dtype=int)])
    sure = np.searchsorted(chances, 1 - _LEAST_DOUBT)
    on_wall = np.zeros(len(points), bool)
    for step in steps:
        beside = tuple(np.clip(points + step, 0, np.array(mask.shape) - 1).T)
        on_wall |= (mask[beside] != 0) & (vessel[beside] >= sure)
    weights = stride * doubt * np.where(on_wall & (right_class > 1 - _LEAST_DOUBT), _WALL_WEIGHT, 1)
    pieces = Pieces(is_possible.T)
    weights *= np.where(pieces.mask(pieces.reach(mask.T, 0)).T[at], 1, _LOOSE_WEIGHT)
    kept = weights > 0
    return MaskUncertainty(
        uncertainty=uncertainty, places=_places(points[kept], weights[kept], marked[kept], grid)
    )


def _recentred(probability: np.ndarray, threshold: float) -> np.ndarray:
    """Shift the odds so that `threshold` becomes one half."""
    return probability * (1 - threshold) / (probability * (1 - threshold) + (1 - probability) * threshold)


def _places(points: np.ndarray, weights: np.ndarray, marked: np.ndarray, grid: Grid) -> list[Place]:
    """The heaviest cells, each shown by a doubtful voxel near its middle, and none beside another."""
    side = _CELL_VOXELS * grid.voxel_volume ** (1 / 3)
    positions = points * grid.spacing / side
    cells = np.ravel_multi_index(
        tuple(positions.astype(int).T), (np.multiply(grid.shape, grid.spacing) / side).astype(int) + 1
    )
    left = weights.copy()
    places: list[Place] = []
    missed = 0
    while left.any() and len(places) < _PLACES:
        open_to = left
        if missed >= _MOST_MISSED and left[marked].any():
            open_to = left * marked
        inside = np.flatnonzero((cells == np.bincount(cells, open_to).argmax()) & (open_to > 0))
        offsets = positions[inside] - np.average(positions[inside], axis=0, weights=left[inside])
        best = inside[np.argmax(left[inside] / (1 + 4 * np.linalg.norm(offsets, axis=1)))]
        question = "drawn wrongly?" if marked[best] else "vessel missed?"
        places.append(Place(voxel=points[best].tolist(), question=question, weight=left[inside].sum()))
        missed += not marked[best]
        left[inside] = 0
        left[np.square(positions - positions[best]).sum(axis=1) < 1] = 0
    return places
