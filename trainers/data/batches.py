"""The stream of finished batches: cut, warped, augmented, and on the device."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from math import ceil

import numpy as np
import torch
from torch import Tensor

from vesselseg import cluster
from vesselseg.batch import MOST_WORKERS, usable_cores
from vesselseg.inference.device import seed_generator
from vesselseg.trainers.base import Trainer
from vesselseg.trainers.data.cases import CaseStore, Roles
from vesselseg.trainers.data.loader import Crops, PatchLoader
from vesselseg.trainers.data.transforms import augment, intensity_transforms


def batches(
    trainer: Trainer,
    store: CaseStore,
    roles: Roles,
    device: torch.device,
    first_step: int,
    drafts: Mapping[str, np.ndarray] | None = None,
) -> Iterator[dict[str, Tensor]]:
    """Each batch also reseeds torch, so that a resumed run draws what an unbroken one does."""
    plan, settings, transforms = trainer.plan, trainer.settings, trainer.transforms()
    labelled = PatchLoader(store, roles.fitted, plan, settings, device, hidden=roles.hidden())
    fewer = ceil(settings.batch_size * getattr(settings, "unlabelled_ratio", 1))
    unlabelled = PatchLoader(
        store, roles.unlabelled, plan, settings, device, labelled=False, batch_size=fewer, drafts=drafts
    )
    crops, unlabelled_crops = _cut_ahead(labelled, first_step), _cut_ahead(unlabelled, first_step)
    for step in count(first_step):
        random = np.random.default_rng([settings.seed, cluster.rank(), step, 2])
        seed_generator(device, int(random.integers(2**63)))
        batch = augment(labelled.assemble(next(crops)), transforms, random)
        if trainer.uses_unlabelled:
            drawn = augment(unlabelled.assemble(next(unlabelled_crops)), trainer.mirroring(), random)
            clean = drawn["data"]
            perturbations = intensity_transforms(
                settings.student_augmentation, settings.contrast_range, settings.noise_range
            )
            perturbed = augment({"data": clean.clone()}, perturbations, random)["data"]
            pasted = _boxes(random, batch["seg"][:fewer], settings.pasted)
            batch |= {
                "unlabelled": clean,
                "perturbed": torch.where(pasted, batch["data"][:fewer], perturbed),
                "pasted": pasted,
            }
            batch |= {"drafts": drawn["seg"]} if drafts else {}
        yield batch


def _boxes(random: np.random.Generator, like: Tensor, share: float) -> Tensor:
    """Per patch, a box that fills `share` of it.

    Labelled tissue pasted there keeps a student from telling unlabelled scans apart, and drifting on them.
    """
    size = np.array(like.shape[2:])
    edges = (size * share ** (1 / 3)).round().astype(int)
    boxes = torch.zeros_like(like, dtype=torch.bool)
    for box in boxes:
        starts = random.integers(size - edges + 1)
        box[(0, *map(slice, starts, starts + edges, strict=True))].fill_(True)
    return boxes


def _cut_ahead(loader: PatchLoader, first_step: int) -> Iterator[list[Crops]]:
    """A GPU is kept fed by threads. A CPU has no core to spare for them."""
    if loader.device.type == "cpu":
        yield from map(loader.cut, count(first_step))
    workers = min(usable_cores(), MOST_WORKERS)
    with ThreadPoolExecutor(workers) as pool:
        yield from pool.map(loader.cut, count(first_step), buffersize=workers)
