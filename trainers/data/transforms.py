"""Augmentation of a batch on its device, in the form of batchgenerators' transforms."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from batchgenerators.transforms.abstract_transforms import AbstractTransform
from torch import Tensor

from vesselseg.geometry.resampling import area_weights, linear_weights
from vesselseg.planners.plan import Window
from vesselseg.preprocessing.levels import BLOOD
from vesselseg.preprocessing.targets import CLASS_BITS, CORE_BIT, IGNORED

_WITH_UNSATURATED = 1.15  # for seven patches that gain saturation, one more loses it
_UNENHANCED_HU = 40


class DeviceTransform(AbstractTransform):
    """Takes and gives `data` and `seg` as tensors. Draws from `random`, which comes with the batch."""

    def __call__(self, **batch: Any) -> dict[str, Any]:
        for index in range(len(batch["data"])):
            self.change(batch["random"], *(batch[key][index] for key in ("data", "seg") if key in batch))
        return batch

    def change(self, random: np.random.Generator, image: Tensor, codes: Tensor | None = None) -> None:
        """Change one patch (channels, Z, Y, X) in place."""
        raise NotImplementedError


class Mirror(DeviceTransform):
    """Flips along `axes`, and with `swap_in_plane` also exchanges y and x."""

    def __init__(self, axes: Sequence[int], *, swap_in_plane: bool = False) -> None:
        self.axes, self.swap_in_plane = axes, swap_in_plane

    def change(self, random: np.random.Generator, image: Tensor, codes: Tensor | None = None) -> None:
        flips = [axis + 1 for axis in self.axes if random.random() < 0.5]
        swap = self.swap_in_plane and random.random() < 0.5
        for volume in (image, codes):
            if volume is not None:
                volume.copy_(volume.flip(flips).mT if swap else volume.flip(flips))


class Gamma(DeviceTransform):
    """Raises intensities, within the patch's range, to a power of up to e^±`log_range`."""

    def __init__(self, log_range: float, probability: float) -> None:
        self.log_range, self.probability = log_range, probability

    def change(self, random: np.random.Generator, image: Tensor, codes: Tensor | None = None) -> None:
        for channel in image:
            if random.random() < self.probability:
                low, high = channel.aminmax()
                span, power = high - low + 1e-3, np.exp(random.uniform(-1, 1) * self.log_range)
                channel.sub_(low).div_(span).pow_(float(power)).mul_(span).add_(low)


class Contrast(DeviceTransform):
    """Multiplies by up to e^±`extent`, and adds up to ±`shift`."""

    def __init__(self, extent: float, shift: float, probability: float) -> None:
        self.extent, self.shift, self.probability = extent, shift, probability

    def change(self, random: np.random.Generator, image: Tensor, codes: Tensor | None = None) -> None:
        for channel in image:
            if random.random() < self.probability:
                log_gain, offset = (random.uniform(-1, 1, 2) * [self.extent, self.shift]).tolist()
                channel.mul_(float(np.exp(log_gain))).add_(offset)


class Noise(DeviceTransform):
    def __init__(self, largest_std: float, probability: float) -> None:
        self.largest_std, self.probability = largest_std, probability

    def change(self, random: np.random.Generator, image: Tensor, codes: Tensor | None = None) -> None:
        if random.random() < self.probability:
            image.add_(torch.randn_like(image), alpha=random.uniform(0, self.largest_std))


def _mix_with_neighbours(image: Tensor, axis: int, share: float) -> None:
    lines = image.movedim(axis, 0)
    lines[1:-1].lerp_((lines[:-2] + lines[2:]) / 2, share)


class Blur(DeviceTransform):
    """Mixes each voxel with its neighbours, by a share of up to `largest_share` that is alike for all axes.

    Blur dims thin vessels, and with them a scan's level of blood. So the patch is also brightened.
    """

    def __init__(self, largest_share: float, dark: float, probability: float) -> None:
        self.largest_share, self.dark, self.probability = min(largest_share, 0.6), dark, probability

    def change(self, random: np.random.Generator, image: Tensor, codes: Tensor | None = None) -> None:
        if random.random() < self.probability:
            share = self.largest_share * random.uniform(1 / 6, 1)
            for axis in (1, 2, 3):
                _mix_with_neighbours(image, axis, share * random.uniform(0.7, 1.1))
            image.add_(self.dark).mul_(float(np.exp(random.uniform(0, 0.4) * share))).sub_(self.dark)


class Shading(DeviceTransform):
    """Multiplies the signal by a ramp across the patch, or by bands such as lie between slabs."""

    def __init__(self, extent: float, darkest: float, probability: float) -> None:
        self.extent, self.darkest, self.probability = extent, darkest, probability

    def change(self, random: np.random.Generator, image: Tensor, codes: Tensor | None = None) -> None:
        if random.random() < self.probability:
            axis = int(random.integers(1, 4))
            phases = (np.arange(image.shape[axis]) / random.uniform(20, 120) + random.random()) % 1
            gains = np.exp(random.uniform(-2, 2) * self.extent * (phases - 0.5)).astype(np.float32)
            dark = random.uniform(0, self.darkest)  # how far below the tissue no signal lies
            image.movedim(axis, -1).add_(dark).mul_(torch.from_numpy(gains).to(image.device)).sub_(dark)


class TissueLevel(DeviceTransform):
    """Moves tissue while blood stays, since a scan's tissue level is the less certain one."""

    def __init__(self, extent: float, probability: float) -> None:
        self.extent, self.probability = extent, probability

    def change(self, random: np.random.Generator, image: Tensor, codes: Tensor | None = None) -> None:
        for channel in image:
            if random.random() < self.probability:
                channel.sub_(BLOOD).mul_(float(np.exp(random.uniform(-1, 1) * self.extent))).add_(BLOOD)


class Saturation(DeviceTransform):
    """As if scanned with another gain, so that more of the blood reaches the top of the range, or none."""

    def __init__(self, strength: float, probability: float) -> None:
        self.strength, self.probability = strength, probability

    def change(self, random: np.random.Generator, image: Tensor, codes: Tensor | None = None) -> None:
        draw = random.random()
        if self.strength and draw < self.probability:
            image.mul_(float(np.exp(random.uniform(0, 0.28 * self.strength)))).clamp_(max=BLOOD)
        elif self.strength and draw < _WITH_UNSATURATED * self.probability:
            # What was clipped rises towards its middle, so thick vessels outshine thin ones and all walls.
            clipped = ((image / BLOOD - 0.8) / 0.2).clamp_(0, 1)
            depth = clipped.clone()
            for axis in (1, 2, 3) * 3:
                _mix_with_neighbours(depth, axis, 0.6)
            rise = random.uniform(0.3, 1.5) * self.strength
            image.addcmul_(clipped, depth, value=rise * BLOOD).div_(1 + 0.85 * rise)


class Enhancement(DeviceTransform):
    """As if a CT had another dose or timing of contrast agent. Soft tissue and all below it stay as they are.

    Each quarter of the window above soft tissue is stretched on its own, by up to e^±`extent`.
    """

    def __init__(self, windows: Mapping[int, Window], extent: float, probability: float) -> None:
        self.windows, self.extent, self.probability = windows, extent, probability

    def change(self, random: np.random.Generator, image: Tensor, codes: Tensor | None = None) -> None:
        for channel, window in self.windows.items():
            if self.extent and window.high > _UNENHANCED_HU and random.random() < self.probability:
                *knots, top = (
                    (np.linspace(_UNENHANCED_HU, window.high, 5) - window.mean) / window.std
                ).tolist()
                slopes, before = (
                    np.exp(random.uniform(-1, 1, len(knots)) * self.extent),
                    image[channel].clone(),
                )
                for knot, bend in zip(knots, np.diff(slopes, prepend=1).tolist(), strict=True):
                    image[channel].add_((before - knot).clamp_(min=0), alpha=bend)
                image[channel].clamp_(max=top)


class LowResolution(DeviceTransform):
    """As if resampled from voxels up to `largest_factor` times as long, along one axis or all."""

    def __init__(self, largest_factor: float, probability: float) -> None:
        self.largest_factor, self.probability = largest_factor, probability

    def change(self, random: np.random.Generator, image: Tensor, codes: Tensor | None = None) -> None:
        if random.random() < self.probability:
            axes = [1, 2, 3] if random.random() < 0.35 else [int(random.choice([1, 1, 1, 2, 3]))]
            factor = 1 + (self.largest_factor - 1) * random.uniform(0.2, 1) / len(axes) ** 0.8
            for axis in axes:
                lines, size = image.movedim(axis, -1), image.shape[axis]
                fewer = max(round(size / factor), 1)
                weights = linear_weights(fewer, size) @ area_weights(size, fewer)
                lines.copy_(lines @ torch.from_numpy(weights.T).to(image.device))


def intensity_transforms(strength: float, contrast_range: float, noise_range: float) -> list[DeviceTransform]:
    """Each grows more likely and larger with `strength`. 0 changes nothing.

    The sizes were chosen on the shifted heads of benchmarks/robustness.py, where blood is 4 above tissue.
    """
    dark = 6 * noise_range  # about how far below the tissue no signal lies
    return [
        Gamma(0.3 * strength, 0.3 * strength),
        TissueLevel(noise_range / BLOOD * strength, 0.5 * strength),
        Contrast(
            contrast_range * strength,
            min(contrast_range, noise_range) * strength,
            min(2.5 * contrast_range * strength, 0.8),
        ),
        Shading(0.12 * strength, dark, 0.2 * strength),
        Blur(0.6 * strength, dark, 0.3 * strength),
        LowResolution(1 + 1.5 * strength, 0.3 * strength),
        Noise(noise_range * strength, 0.3 * strength),
    ]


def augment(
    batch: dict[str, Any], transforms: Sequence[AbstractTransform], random: np.random.Generator
) -> dict:
    for transform in transforms:
        if isinstance(transform, DeviceTransform):
            batch = transform(**batch, random=random)
            del batch["random"]
        else:
            np.random.seed(random.integers(2**32))  # batchgenerators draws from the global generator
            batch = _on_host(transform, batch)
    return batch


def _on_host(transform: AbstractTransform, batch: dict[str, Tensor]) -> dict[str, Tensor]:
    """Run a NumPy transform. It sees class indices, with -1 for ignored voxels, as in nnU-Net."""
    device = batch["data"].device
    arrays = {"data": batch["data"].cpu().numpy()}
    if "seg" not in batch:
        return {"data": torch.from_numpy(np.array(transform(**arrays)["data"], np.float32)).to(device)}
    codes = batch["seg"].cpu().numpy()
    classes = np.where(codes == IGNORED, np.float32(-1), codes & CLASS_BITS)
    result = transform(**arrays, seg=np.concatenate([classes, codes >= CORE_BIT], axis=1))
    classes, core = result["seg"][:, :1], result["seg"][:, 1:]
    codes = np.where(classes < 0, IGNORED, classes + CORE_BIT * ((core > 0) & (classes > 0)))
    arrays = {"data": np.array(result["data"], np.float32), "seg": codes.astype(np.uint8)}
    return {key: torch.from_numpy(array).to(device) for key, array in arrays.items()}
