"""Labelled patches, put together from a changing stock of vessel beds and anatomies."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import chain

import numpy as np

from vesselseg.phantoms.canvas import Canvas, Lump
from vesselseg.phantoms.randomized.draws import blurred, log_uniform, random_view, smooth_field
from vesselseg.phantoms.randomized.scanner import Scanner, acquire, draw_scanner
from vesselseg.phantoms.randomized.surfaces import Surface
from vesselseg.phantoms.randomized.tissues import REGIONS, draw_anatomy, draw_cells
from vesselseg.phantoms.randomized.vessels import FULL, draw_bed

LARGEST_PATCH = 80
_THICKNESSES = (1.0, 1.7, 2.8, 5.0)  # of a slice, in voxels of its plane
_THICKNESS_SHARES = (0.5, 0.15, 0.15, 0.2)
_STOCK = 48  # drawings of one kind and thickness that are in use at a time
_PATCHES_PER_DRAWING = 200  # after so many, each stock replaces its oldest drawing

Drawing = Callable[[Canvas, np.random.Generator], np.ndarray]
_DRAWINGS: list[Drawing] = [draw_bed, draw_anatomy, draw_cells]


class PatchSource:
    """Patch number `index` depends only on the seed and that number. Nearby numbers share their drawings.

    With `bodies`, many patches also hold a large round organ, a whole body in air, or vessels on a surface.
    """

    def __init__(self, seed: int, *, bodies: bool = False) -> None:
        self.seed, self.bodies = seed, bodies
        self._drawn = lru_cache(2 * _STOCK * len(_THICKNESSES) * len(_DRAWINGS))(self._draw)

    def _draw(self, drawing: Drawing, thickness: float, number: int) -> np.ndarray:
        rng = np.random.default_rng([self.seed, _DRAWINGS.index(drawing), int(10 * thickness), number])
        shape = (LARGEST_PATCH if thickness == 1 else 56, LARGEST_PATCH, LARGEST_PATCH)
        return drawing(Canvas(shape, np.multiply(shape, [thickness, 1, 1])), rng)

    def patch(self, index: int, shape: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """A float32 image with tissue near 0 and blood near 1, and its label: 1, or 2 on the centreline.

        `shape` is at most 56 along z and `LARGEST_PATCH` along y and x.
        """
        rng = np.random.default_rng([self.seed, index])
        thickness = float(rng.choice(_THICKNESSES, p=_THICKNESS_SHARES))

        def view(drawing: Drawing) -> np.ndarray:
            number = index // _PATCHES_PER_DRAWING + int(rng.integers(_STOCK))
            return random_view(rng, self._drawn(drawing, thickness, number), shape, any_axes=thickness == 1)

        scanner = draw_scanner(thickness, rng)
        optical = scanner.optical
        scene, solid = _background(view, shape, thickness, rng)
        if optical:
            scene, solid = np.abs(scene.clip(min=-1)) * log_uniform(rng, 0.04, 0.3), np.zeros_like(solid)
        elif scanner.noise != "ct":
            scene = scene.clip(min=-scanner.dark)
        layers, beds = [0.08, 0.57, 0.35], []
        if self.bodies and rng.random() < (0.06 if optical else 0.25):
            surface = Surface.drawn(shape, thickness, rng)
            darkest = log_uniform(rng, 0.3, 4) if scanner.noise == "ct" else scanner.dark
            scene, solid = surface.covered(scene * rng.random() * ~solid, darkest, rng), surface.depth < -1
            layers, beds = [0.35, 0.65, 0], [surface.vessels(rng)] * (rng.random() < 0.8)
        elif self.bodies and rng.random() < (0.1 if optical else 0.33):
            scene, solid = _with_body(scene, solid, scanner, rng)
            layers = [0.35, 0.5, 0.15]
        label = np.zeros(shape, np.uint8)
        more = (view(draw_bed) for _ in range(rng.choice([0, 1, 2], p=layers)))
        for layer, (share, core, bed_label) in enumerate(chain(beds, more)):
            level = log_uniform(rng, 0.1 if optical else 0.25, 1.2) if layer else 1
            blood = level * _blood(share, core, thickness, optical, rng)
            # Over bright tissue a vessel keeps some contrast, and it does not run through what is solid.
            rise = np.maximum(blood - scene, np.where(label, 0, 0.45 * blood))
            scene += rise * (share * ~solid) / FULL
            label = np.maximum(label, bed_label * ~solid)
        calibre = np.sqrt(np.count_nonzero(label) / (np.count_nonzero(label == 2) + 1) / 2.5)
        if rng.random() < 0.05:  # the tails under vessels in OCT angiography
            scene = _with_tails(scene, rng)
        image = acquire(scene, scanner, max(float(calibre), 1), rng)
        if rng.random() < 0.1:  # masked or padded
            outside = smooth_field(rng, shape, rng.choice([50, 500], 3)) > rng.uniform(0, 1)
            image[outside], label[outside] = min(image.min(), -log_uniform(rng, 0.05, 4)), 0
        return image.astype(np.float32, copy=False), label


def _background(
    view: Callable[[Drawing], np.ndarray], shape: Sequence[int], thickness: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The intensities of all but the vessels, and where something as bright as blood leaves them no room."""
    scene, solid = np.zeros(shape, np.float32), np.zeros(shape, bool)
    voxel = np.array([thickness, 1, 1])
    for _ in range(rng.choice([0, 1, 2], p=[0.3, 0.55, 0.15])):
        regions = view(draw_anatomy)
        values = rng.uniform(-1, 0.6, REGIONS) * log_uniform(rng, 0.15, 1.2)
        values[rng.random(REGIONS) < 0.08] = -log_uniform(rng, 1, 6)  # fat, or air
        bright = rng.random(REGIONS) < 0.28
        values[bright] = np.exp(rng.uniform(-0.5, rng.choice([0.3, 1.6]), bright.sum()))
        painted = values.astype(np.float32).take(regions)
        scene = np.where(regions, painted, scene)
        solid = scene > 0.6
    if rng.random() < 0.4:
        scene *= 1 + rng.uniform(0, 0.35) * smooth_field(rng, shape, log_uniform(rng, 3, 20) / voxel)
    if rng.random() < 0.42:
        body = log_uniform(rng, 0.2, 1.5) * rng.choice([1, -0.5], p=[0.85, 0.15])
        values = np.array([0, body, body * rng.uniform(0, 1.5), log_uniform(rng, 0.15, 1)], np.float32)
        grain = log_uniform(rng, 2.5, 12) / voxel
        scene += values.take(view(draw_cells)) * (1 + rng.uniform(0, 0.3) * smooth_field(rng, shape, grain))
    if rng.random() < 0.3:
        scene = blurred(scene, rng.uniform(0.5, 1.5) / voxel)
    for grain in (log_uniform(rng, 2.5, 8), log_uniform(rng, 8, 40)):
        scene += log_uniform(rng, 0.004, 0.04 * grain**0.4) * smooth_field(rng, shape, grain / voxel)
    return scene, solid


def _with_body(
    scene: np.ndarray, solid: np.ndarray, scanner: Scanner, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """An organ that takes up contrast, or a head as it looks on a small copy of its scan."""
    extent = np.multiply(scene.shape, [scanner.thickness, 1, 1])
    radii = log_uniform(rng, 6, 26) * np.exp(rng.normal(0, 0.12, 3))
    lump = Lump(
        rng.normal(0, 0.25, 3).tolist(),
        (2 * radii / extent).tolist(),
        rng.uniform(0, 6),
        rng.uniform(0, 0.15),
    )
    depth = (1 - lump.level(Canvas(scene.shape, extent).relative_axes())) * float(radii.mean())
    inside = (depth + 0.5).clip(0, 1)
    if rng.random() < 0.5:
        level = log_uniform(rng, 0.15, 1.1)
        return scene * rng.random() + level * inside, solid | (inside * level > 0.7)
    air = log_uniform(rng, 0.7, 6) if scanner.noise == "ct" else scanner.dark
    if rng.random() < 0.5:
        skin = rng.uniform(1, 3)
        scene = np.where(
            depth < skin, rng.uniform(-0.2, 1), np.where(depth < 2 * skin, -air * rng.random(), scene)
        )
    return (inside * (scene + air) - air).astype(np.float32), solid | (depth < 2)


def _blood(
    share: np.ndarray, core: np.ndarray, thickness: float, optical: bool, rng: np.random.Generator
) -> np.ndarray:
    """Its brightness drifts along a vessel. Blood cells cast shadows, and some stains mark only the wall."""
    voxel = np.array([thickness, 1, 1])
    drift = rng.uniform(0.2, 0.9) if optical else log_uniform(rng, 0.04, 0.45)
    variation = drift * smooth_field(rng, core.shape, log_uniform(rng, 18, 60) / voxel)
    if rng.random() < 0.3:
        grain = np.exp(rng.uniform(0.3, 1.8, 3)) / voxel
        variation += rng.uniform(0.05, 0.4) * smooth_field(rng, core.shape, grain)
    blood = np.exp(variation)
    if optical and rng.random() < 0.7:  # light comes from the whole depth of a vessel, so its rim is dim
        depth = blurred(share, rng.uniform(1, 3.5) / voxel) + 1
        blood *= (depth / depth.max()) ** rng.uniform(0.5, 1.5)
    if rng.random() < 0.5:
        blood *= 1 + np.float32(rng.uniform(-0.85, 0.7) / FULL) * core
    return blood


def _with_tails(scene: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    strength, decay = rng.uniform(0.2, 0.6), rng.uniform(0.7, 0.95)
    tail = np.zeros_like(scene[0])
    for plane in scene[:: rng.choice([1, -1])]:
        tail = np.maximum(decay * tail, strength * plane)
        np.maximum(plane, tail, out=plane)
    return scene
