"""The built-in model's masks of unlabelled scans, as a second opinion for a teacher."""

import logging

import numpy as np
import torch

from vesselseg.preprocessing.cache import CachedCase
from vesselseg.preprocessing.targets import IGNORED, vessels_in
from vesselseg.pretrained.segmenting import segment
from vesselseg.trainers.data.cases import CaseStore, Roles

logger = logging.getLogger(__name__)

_CHECKED_CASES = 2
_LEAST_DICE = 0.5  # below it, the labels ask for something else than all visible vessels
_MOST_VOXELS = 2**28  # about ten heads, which take a minute on two cores


def _draft(case: CachedCase, device: torch.device) -> np.ndarray:
    voxel = np.divide(case.info.spacing_mm, min(case.info.spacing_mm)).tolist()
    return segment(np.array(case.image[0]), voxel, device=str(device))[0]


def _dice_on_labels(store: CaseStore, roles: Roles, device: torch.device) -> float:
    hits = sizes = 0
    for name in [name for name in roles.fitted if len(store.get(name).centreline)][:_CHECKED_CASES]:
        case = store.get(name)
        codes = np.array(case.codes)
        for box in roles.validation_slabs.get(name, []):
            codes[box] = IGNORED
        found, true = _draft(case, device) & (codes != IGNORED), vessels_in(codes)
        hits += int(np.count_nonzero(found & true))
        sizes += int(np.count_nonzero(found) + np.count_nonzero(true))
    return 2 * hits / max(sizes, 1)


def trusted_drafts(store: CaseStore, roles: Roles, device: torch.device) -> dict[str, np.ndarray]:
    """Masks, as bytes, of some unlabelled scans. None are made if drafts do not match the labelled scans."""
    dice = _dice_on_labels(store, roles, device)
    verdict = "They help to label the unlabelled scans" if dice >= _LEAST_DICE else "They are not used"
    logger.info("The built-in model's drafts reach Dice %.2f on the training labels. %s.", dice, verdict)
    drafts: dict[str, np.ndarray] = {}
    for name in np.random.default_rng(0).permutation(roles.unlabelled).tolist():
        if dice < _LEAST_DICE or sum(draft.size for draft in drafts.values()) >= _MOST_VOXELS:
            break
        drafts[name] = _draft(store.get(name), device).view(np.uint8)
    return drafts
