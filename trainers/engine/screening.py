"""Teaching a screen where a trained network finds vessels, so that prediction can skip all else."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vesselseg.inference.device import autocast, move_to
from vesselseg.networks.base import Network
from vesselseg.networks.screen import CELL, Screen, cell_features, cell_peaks
from vesselseg.trainers.data.cases import CaseStore, Roles

# Chosen on the shifted heads of benchmarks/robustness.py.
_PATCHES, _PATCHES_PER_STEP, _STEPS, _RATE = 120, 6, 400, 0.03
_LEAST_LOGIT = -2.2  # of a vessel: the lowest threshold that calibration tries
# The share of such cells that may fail. Prediction follows a vessel on from any cell that passes.
_MISSED = 0.1
_FEWEST_CELLS = 100
_CHECKED_CASES, _LEAST_RECALL = 3, 0.6  # on real scans, 0.77 to 1 of the centrelines pass


def fit_screen(network: Network, batches: Iterator[dict[str, Tensor]], dtype: torch.dtype) -> Screen | None:
    """None if the network finds too few vessels in the batches to learn from."""
    features, wanted = _examples(network, batches, dtype)
    if wanted.sum() < _FEWEST_CELLS:
        return None
    screen = move_to(Screen(features.shape[1] // 3), torch.device("cpu"))
    optimizer = torch.optim.Adam(screen.parameters(), _RATE, fused=True)
    for step in range(_STEPS):
        chosen = torch.randint(len(features), (_PATCHES_PER_STEP,))
        optimizer.param_groups[0]["lr"] = _RATE * (1 - step / _STEPS)
        optimizer.zero_grad()
        scores = screen(features[chosen])
        F.binary_cross_entropy_with_logits(
            scores, wanted[chosen].float(), pos_weight=torch.tensor(8)
        ).backward()
        optimizer.step()
    with torch.no_grad():
        screen.score.bias.sub_(screen(features)[wanted].quantile(_MISSED))
    return screen.eval().requires_grad_(False)


@torch.no_grad()
def passes_the_labels(screen: Screen, store: CaseStore, roles: Roles) -> bool:
    """Whether a screen, which has seen only patches, lets the labelled vessels of whole scans through."""
    passed = []
    for name in [name for name in roles.fitted if len(store.get(name).centreline)][:_CHECKED_CASES]:
        case, points = store.get(name), store.get(name).centreline
        counted = np.ones(case.codes.shape, bool)
        for box in roles.validation_slabs.get(name, []):
            counted[box] = False
        cells = screen(cell_features(torch.from_numpy(np.array(case.image))[None]))[0, 0].numpy() > 0
        passed.append(cells[tuple(points[counted[tuple(points.T)]].T // CELL)])
    return bool(passed) and bool(np.concatenate(passed).mean() >= _LEAST_RECALL)


@torch.no_grad()
def _examples(
    network: Network, batches: Iterator[dict[str, Tensor]], dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    features, wanted = [], []
    for patch in islice((patch for batch in batches for patch in batch["data"].split(1)), _PATCHES):
        with autocast(patch.device, dtype):
            logits = network(patch).amax(1, keepdim=True)
        features.append(cell_features(patch.cpu()))
        wanted.append(cell_peaks(logits.float().cpu()) > _LEAST_LOGIT)
    return torch.cat(features), torch.cat(wanted)
