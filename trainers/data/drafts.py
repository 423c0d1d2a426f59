"""The built-in model's masks of unlabelled scans, as a second opinion for a teacher."""

import logging

import numpy as np
import torch

from vesselseg.geometry.orientation import nearest_layout
from vesselseg.geometry.resampling import resample_labels
from vesselseg.io.scans import read_channels
from vesselseg.planners.plan import Levels
from vesselseg.preprocessing.targets import IGNORED, vessels_in
from vesselseg.pretrained.draft import draft_scan
from vesselseg.trainers.data.cases import Roles
from vesselseg.trainers.data.planned import PlannedDataset

logger = logging.getLogger(__name__)

_CHECKED_CASES = 2
_LEAST_DICE = 0.5  # below it, the labels ask for something else than all visible vessels
_MOST_VOXELS = 2**28  # about ten heads, which take a minute on two cores


def _draft(data: PlannedDataset, name: str, device: torch.device) -> np.ndarray:
    """As bytes on the cache's grid. It is made on the scan's own, as resampling hides the noise."""
    scan = read_channels(data.raw.cases[name].images, channel=data.raw.layout.channel)[0]
    normalization = data.plan.preprocessing.normalization[0]
    dark = isinstance(normalization, Levels) and normalization.dark_vessels
    mask = draft_scan(scan, dark=dark, modality=data.plan.channels[0], device=str(device)).mask
    return resample_labels(nearest_layout(scan.grid.affine).apply(mask), data.store.get(name).image.shape[1:])


def _dice_on_labels(data: PlannedDataset, roles: Roles, device: torch.device) -> float:
    store = data.store
    hits = sizes = 0
    for name in [name for name in roles.fitted if len(store.get(name).centreline)][:_CHECKED_CASES]:
        codes = np.array(store.get(name).codes)
        for box in roles.validation_slabs.get(name, []):
            codes[box] = IGNORED
        found, true = (_draft(data, name, device) > 0) & (codes != IGNORED), vessels_in(codes)
        hits += int(np.count_nonzero(found & true))
        sizes += int(np.count_nonzero(found) + np.count_nonzero(true))
    return 2 * hits / max(sizes, 1)


def trusted_drafts(data: PlannedDataset, roles: Roles, device: torch.device) -> dict[str, np.ndarray]:
    """Masks, as bytes, of some unlabelled scans. None are made if drafts do not match the labelled scans."""
    dice = _dice_on_labels(data, roles, device)
    verdict = "They help to label the unlabelled scans" if dice >= _LEAST_DICE else "They are not used"
    logger.info("The built-in model's drafts reach Dice %.2f on the training labels. %s.", dice, verdict)
    drafts: dict[str, np.ndarray] = {}
    for name in np.random.default_rng(0).permutation(roles.unlabelled).tolist():
        if dice < _LEAST_DICE or sum(draft.size for draft in drafts.values()) >= _MOST_VOXELS:
            break
        drafts[name] = _draft(data, name, device)
    return drafts
