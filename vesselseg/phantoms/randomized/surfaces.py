"""Vessels that lie flat against the surface of an organ, like dural sinuses and coronary arteries."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vesselseg.phantoms.randomized.draws import log_uniform, smooth_field
from vesselseg.phantoms.randomized.vessels import FULL


@dataclass(frozen=True)
class Surface:
    """A curved surface through a patch. Lengths are in voxels of a slice's plane."""

    places: Sequence[np.ndarray]  # along z, y and x, from the patch's centre
    voxel: np.ndarray
    normal: np.ndarray
    depth: np.ndarray  # positive within the organ

    @classmethod
    def drawn(cls, shape: Sequence[int], thickness: float, rng: np.random.Generator) -> Surface:
        voxel = np.array([thickness, 1, 1])
        places = np.ix_(
            *(
                (np.arange(size, dtype="f4") - size / 2) * float(side)
                for size, side in zip(shape, voxel, strict=True)
            )
        )
        normal = rng.normal(size=3) * np.exp(rng.normal(0, 1, 3))
        normal /= np.linalg.norm(normal)
        radius = log_uniform(rng, 25, 200)
        centre = (normal * (radius - rng.uniform(-4, 10))).tolist()
        depth = radius - np.sqrt(
            sum((along - middle) ** 2 for along, middle in zip(places, centre, strict=True))
        )
        return cls(places, voxel, normal, depth + rng.uniform(0, 1.5) * smooth_field(rng, shape, 30 / voxel))

    def _field(self, rng: np.random.Generator, grain: float) -> np.ndarray:
        return smooth_field(rng, self.depth.shape, grain / self.voxel)

    def covered(self, scene: np.ndarray, darkest: float, rng: np.random.Generator) -> np.ndarray:
        """With a dark layer outside the organ, and often uneven bright and dull layers beyond that."""
        levels = [-darkest * rng.uniform(0.5, 1)]
        if rng.random() < 0.7:
            levels += [rng.uniform(0.3, 1.5), rng.uniform(-0.6, 0.3), rng.uniform(0.2, 1.3), -darkest]
        height = -self.depth
        for level in levels:
            scene = scene + (height + 0.5).clip(0, 1) * (level - scene)
            unevenness = rng.uniform(0, 0.5) * self._field(rng, log_uniform(rng, 6, 30))
            height = height - log_uniform(rng, *((2, 5) if level > 0 else (2, 14))) * (1 + unevenness)
        return scene

    def vessels(self, rng: np.random.Generator) -> np.ndarray:
        """As `draw_bed` gives them: a trunk, and thinner vessels that cross or join it."""
        share, label = np.zeros(self.depth.shape, np.float32), np.zeros(self.depth.shape, np.uint8)
        radius = log_uniform(rng, 1.5, 8)
        for _ in range(rng.integers(1, 5)):
            across = np.cross(self.normal, rng.normal(size=3))
            across = (across / np.linalg.norm(across)).tolist()
            aside = sum(along * part for along, part in zip(self.places, across, strict=True)) + rng.normal(
                0, 9
            )
            aside = aside + rng.uniform(0.5, 3) * self._field(rng, 28)
            inward = self.depth - radius * rng.uniform(0.4, 1.3)
            # Wider than deep, and narrowing inwards, up to a triangle.
            width = log_uniform(rng, 1, 1.7) * np.exp(-rng.uniform(0, 0.6) * (inward / radius).clip(-1, 1))
            lumps = rng.uniform(0.03, 0.25) * self._field(rng, radius * log_uniform(rng, 2, 6))
            inside = radius * np.exp(lumps) - np.hypot(aside / width, inward)
            np.maximum(share, (np.minimum(inside, self.depth + 0.5) + 0.5).clip(0, 1), out=share)
            label[(np.hypot(aside, inward) < 0.8) & (share > 0.3)] = 2
            radius = max(radius * rng.uniform(0.3, 0.7), rng.uniform(0.9, 1.5))
        return np.stack([share * FULL, 0 * label, np.maximum(label, share > 0.5)]).astype(np.uint8)
