"""Drawing batches of patches. A batch depends only on the seed, the process and the step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import torch
from acvl_utils.cropping_and_padding.bounding_boxes import crop_and_pad_nd
from batchgenerators.dataloading.data_loader import DataLoader

from vesselseg import cluster
from vesselseg.geometry.grid import Box
from vesselseg.planners.plan import Plan
from vesselseg.preprocessing.cache import CachedCase
from vesselseg.preprocessing.targets import IGNORED
from vesselseg.trainers.data.cases import CaseStore
from vesselseg.trainers.data.warping import Warps, draw_warps, sampling_grid, warp_images, warp_labelled
from vesselseg.trainers.settings import Settings

# Chosen on head MRA. More candidates find no more vessels there, and favour the brightest few.
_CANDIDATES = 6
_AROUND = 4 * np.array([step for step in product((-1, 0, 1), repeat=3) if any(step)])


def likeliest_vessel(volume: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Of `points` (N, 3) in a normalised scan, the brightest with plain tissue, which is 0, on most sides."""
    around = np.clip(points[:, None] + _AROUND, 0, np.array(volume.shape) - 1)
    clutter = np.quantile(np.abs(volume[tuple(around.T)]), 0.75, axis=0)
    return points[np.argmax(volume[tuple(points.T)] - clutter)]


@dataclass(frozen=True)
class Crops:
    """Equal-sized crops on the host, and the warps that make patches of them, if any."""

    images: np.ndarray
    codes: np.ndarray | None
    warps: Warps | None


class PatchLoader(DataLoader):
    """Gives `data` (N, channels, Z, Y, X) on the device, and `seg` (N, 1, Z, Y, X) of labels or `drafts`."""

    def __init__(
        self,
        store: CaseStore,
        names: Sequence[str],
        plan: Plan,
        settings: Settings,
        device: torch.device,
        *,
        labelled: bool = True,
        hidden: dict[str, list[Box]] | None = None,
        batch_size: int | None = None,
        drafts: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        super().__init__(store, batch_size or settings.batch_size, infinite=True)
        self.indices, self.plan, self.settings, self.device = names, plan, settings, device
        self.labelled, self.hidden = labelled, hidden or {}
        self.drafts, self.step = drafts or {}, 0
        if self.drafts:  # they get at least half of the patches
            self.indices = [*names, *list(self.drafts) * (len(names) // len(self.drafts) - 1)]

    def generate_train_batch(self) -> dict[str, Any]:
        self.step += 1
        return self.assemble(self.cut(self.step - 1))

    def cut(self, step: int) -> list[Crops]:
        """The host's share, which may run ahead. Warps are drawn first, so only they need a larger crop."""
        settings, patch = self.settings, np.array(self.settings.patch_size)
        random = np.random.default_rng([settings.seed, cluster.rank(), step, self.labelled])
        warped = random.binomial(self.batch_size, settings.warped_patches)
        groups = []
        if warped < self.batch_size:
            groups.append(self._crops(random, self.batch_size - warped, patch, None))
        if warped:
            warps = draw_warps(random, warped, self.plan, settings)
            groups.append(self._crops(random, warped, warps.source_size(settings.patch_size), warps))
        return groups

    def assemble(self, groups: list[Crops]) -> dict[str, Any]:
        """The device's share."""
        data, seg = [], []
        for crops in groups:
            images = self._on_device(crops.images).float()
            codes = None if crops.codes is None else self._on_device(crops.codes)
            if crops.warps is not None:
                grid = sampling_grid(crops.warps, self.settings.patch_size, images.shape[2:], images.device)
                if codes is None:
                    images = warp_images(images, grid)
                else:
                    images, codes = warp_labelled(images, codes, grid, len(self.plan.labels.foreground))
            data.append(images)
            seg += [] if codes is None else [codes]
        batch = {"data": data, "seg": seg}
        return {key: torch.cat(parts).to(self.device) for key, parts in batch.items() if parts}

    def _on_device(self, array: np.ndarray) -> torch.Tensor:
        values = torch.from_numpy(array)
        # Apple's GPUs lack 3D grid sampling in older PyTorch, so their patches are warped on the host.
        return (
            values.pin_memory().to(self.device, non_blocking=True) if self.device.type == "cuda" else values
        )

    def _crops(self, random: np.random.Generator, count: int, size: np.ndarray, warps: Warps | None) -> Crops:
        images, codes = [], []
        patch = np.array(self.settings.patch_size)
        for index in random.integers(len(self.indices), size=count):
            name = self.indices[index]
            case = self._data.get(name)
            slack = np.array(case.image.shape[1:]) - patch
            start = self._centre(random, case) - patch // 2
            start = start.clip(np.minimum(slack, 0), np.maximum(slack, 0)) - (size - patch) // 2
            box = np.column_stack([start, start + size]).tolist()
            images.append(crop_and_pad_nd(case.image, box, pad_mode="edge"))
            if self.labelled:
                codes.append(self._codes(case.codes, box, self.hidden.get(name, [])))
            elif self.drafts:
                draft = self.drafts.get(name)
                codes.append(
                    np.full(size, IGNORED, np.uint8) if draft is None else self._codes(draft, box, [])
                )
        return Crops(np.stack(images), np.stack(codes)[:, None] if codes else None, warps)

    @staticmethod
    def _codes(whole: np.ndarray, box: list[list[int]], hidden: Sequence[Box]) -> np.ndarray:
        codes = np.array(crop_and_pad_nd(whole, box, pad_value=IGNORED))
        for slabs in hidden:
            for axis, (slab, (start, _)) in enumerate(zip(slabs, box, strict=True)):
                if slab.stop is not None:
                    planes = slice(max(slab.start - start, 0), max(slab.stop - start, 0))
                    np.moveaxis(codes, axis, 0)[planes] = IGNORED
        return codes

    def _centre(self, random: np.random.Generator, case: CachedCase) -> np.ndarray:
        settings, draw = self.settings, random.random()
        points = None
        if self.labelled and draw < settings.vessel_patches and len(case.centreline):
            points = self._of_one_class(random, case)
        elif not self.labelled and draw < settings.vessel_patches:
            points = likeliest_vessel(case.image[0], random.choice(case.edges, _CANDIDATES))[None]
        elif self.labelled and len(case.annotated):
            points = case.annotated
        elif draw < settings.vessel_patches + settings.edge_patches:
            points = case.edges
        if points is None:
            return random.integers(case.image.shape[1:])
        leeway = np.array(settings.patch_size) // 3
        return points[random.integers(len(points))] + random.integers(-leeway, leeway + 1)

    def _of_one_class(self, random: np.random.Generator, case: CachedCase) -> np.ndarray:
        """Every class is as likely as any other, however short its vessels."""
        if len(self.plan.labels.foreground) == 1:
            return case.centreline
        classes = case.centreline_classes
        return case.centreline[classes == random.choice(np.flatnonzero(np.bincount(classes)))]
