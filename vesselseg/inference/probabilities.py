"""From slabs of logits to probabilities as bytes, so that no volume of floats is ever held."""

from collections.abc import Iterable

import numpy as np
import torch

from vesselseg.errors import InputError
from vesselseg.geometry.grid import Box, Grid
from vesselseg.networks.base import class_probabilities
from vesselseg.postprocessing.segmentation import CERTAIN, ProbabilityMap


def collect_probabilities(
    slabs: Iterable[np.ndarray],
    grid: Grid,
    classes: int,
    box: Box = (slice(None),) * 3,
    *,
    per_class: bool = False,
) -> tuple[ProbabilityMap, np.ndarray | None]:
    """The slabs fill `box` of `grid`. With `per_class`, also gives every class's (classes, Z, Y, X)."""
    confidence = np.zeros(grid.shape, np.uint8)
    likeliest = np.zeros(grid.shape, np.uint8) if classes > 1 else None
    shares = np.zeros((classes, *grid.shape), np.uint8) if per_class and classes > 1 else None
    start = 0
    for slab in slabs:
        logits, planes = torch.from_numpy(slab), slice(start, start + slab.shape[1])
        start, best = planes.stop, logits[0]
        if shares is not None:
            shares[(slice(None), *box)][:, planes] = _as_bytes(class_probabilities(logits[None])[0])
        if likeliest is not None:
            best, index = logits.max(0)
            likeliest[box][planes] = index.add_(1).numpy()
        if best.sum().isnan():
            raise InputError("The network's output is not a number. Try --precision fp32.")
        confidence[box][planes] = _as_bytes(best.sigmoid())
    if per_class and shares is None:
        shares = confidence[None]
    return ProbabilityMap(confidence, likeliest, grid), shares


def _as_bytes(probabilities: torch.Tensor) -> np.ndarray:
    return probabilities.mul_(CERTAIN).add_(0.4999).to(torch.uint8).numpy()  # a tie goes to the background
