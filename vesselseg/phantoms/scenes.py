"""The anatomy and the scanner of each kind of phantom. Arrays are (z, y, x)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter

from vesselseg.geometry.resampling import resample, slabs_of
from vesselseg.phantoms.canvas import Canvas, Lump, paint
from vesselseg.phantoms.trees import Growth, Territory, Tree

Picture = tuple[np.ndarray, np.ndarray]  # the image, and the mask of its target vessels


@dataclass(frozen=True)
class Scene:
    """One case in the making."""

    canvas: Canvas
    rng: np.random.Generator
    variety: float
    sided: bool

    def vary(self, usual: float, factor: float) -> float:
        """`usual`, or at full variety anything from `usual / factor` to `usual * factor`."""
        return usual * factor ** (self.variety * self.rng.uniform(-1, 1))

    def sometimes(self) -> float:
        """The strength of an artefact that half of the cases lack, and all do without variety."""
        return self.variety * self.rng.uniform(0.6, 1) * (self.rng.random() < 0.5)

    def lump(self, centre: tuple[float, ...], half_axes: tuple[float, ...], waviness: float = 0.04) -> Lump:
        return Lump(centre, half_axes, self.rng.uniform(0, 2 * np.pi), waviness)

    def arteries(self) -> Growth:
        """A larger scan holds thicker trunks."""
        calibre = self.vary(1, 1.35)
        trunk = min(0.3 * float(self.canvas.extent.prod()) ** (1 / 6), 5.5)
        return Growth(self.canvas.extent, max(trunk, 1.3) * calibre, 1.05 * calibre)

    def grow(self, growth: Growth, territory: Territory, share: float) -> Tree:
        """Vessels that fill `share` of the scan: one tree, or one on either side of the midline."""
        volume = share * float(self.canvas.extent.prod())
        if not self.sided:
            return growth.grow(territory, volume, self.rng)

        def half(sign: int) -> Tree:
            midline = self.canvas.extent[2] / 2
            gap = min(growth.trunk_radius + 0.5, self.canvas.extent[2] / 10)
            return growth.grow(
                lambda at: territory(at) & (sign * (at[:, 2] - midline) > gap), volume / 2, self.rng
            )

        return half(-1) + half(1)

    def add_vessels(self, image: np.ndarray, tree: Tree, value: float | np.ndarray) -> np.ndarray:
        """Paint a tree and give its mask, in which a vessel thinner than a voxel stays connected."""
        filled = self.canvas.balls(tree.points, tree.radii)
        paint(image, filled, value)
        mask = filled > 0.5
        mask[self.canvas.voxels_at(tree.points)] = True
        return mask

    def add_blobs(
        self, image: np.ndarray, territory: Territory, *, share: float, radius: float, value: float
    ) -> None:
        """Paint round distractors that fill up to `share` of the territory."""
        count = int(share * self.canvas.extent.prod() / (4 * radius**3)) + 2
        centres = self.rng.random((count, 3)) * self.canvas.extent
        centres = centres[territory(centres)]
        paint(image, self.canvas.balls(centres, radius * self.rng.uniform(0.6, 1.3, len(centres))), value)

    def blur(self, image: np.ndarray, sigma: float | np.ndarray) -> None:
        """In place; `sigma` is in voxels."""
        gaussian_filter(image, sigma, output=image, truncate=3)

    def noise(self, like: np.ndarray, sigma: float | np.ndarray) -> np.ndarray:
        return sigma * self.rng.standard_normal(like.shape, np.float32)


def _sheets(scene: Scene, canvas: Canvas) -> np.ndarray:
    """Scraps of thin curved membrane, from 0 to 1."""
    surface = np.maximum(1 - np.abs(canvas.texture(28, scene.rng)) / 0.1, 0)
    return surface * np.clip(2 * canvas.texture(20, scene.rng) - 0.5, 0, 1)


def mra(scene: Scene) -> Picture:
    """Time-of-flight MR: bright arteries in a brain, inside a dark skull and a bright scalp."""
    canvas, coarse, rng = scene.canvas, scene.canvas.coarser(2), scene.rng
    head = scene.lump((0, 0, 0), (1.25, 0.97, 0.92))
    brain, blood, scalp = 200, 200 + scene.vary(420, 1.9), scene.vary(430, 1.6)

    def in_brain(points: np.ndarray) -> np.ndarray:
        return head.level(canvas.relative(points)) < 0.74

    level = head.level(coarse.relative_axes())
    layers = np.interp(level, [0.78, 0.81, 0.86, 0.89, 0.96, 1], [brain, 50, 50, scalp, scalp, 0])
    tissue = layers.astype(np.float32) * (1 + scene.vary(0.07, 2) * coarse.texture(7, rng))
    paint(tissue, scene.sometimes() * _sheets(scene, coarse) * (level < 0.78), blood)
    paint(tissue, scene.sometimes() * np.clip(2 * coarse.texture(14, rng) - 3, 0, 1) * (level < 0.78), blood)
    image = resample(tissue, canvas.shape)
    blobs = {"share": scene.vary(0.003, 3), "radius": scene.vary(2.2, 1.4), "value": scene.vary(blood, 1.2)}
    scene.add_blobs(image, in_brain, **blobs)
    inflow = brain + (blood - brain) * np.exp(scene.vary(0.1, 2) * canvas.texture(24, rng))
    mask = scene.add_vessels(image, scene.grow(scene.arteries(), in_brain, scene.vary(0.013, 1.4)), inflow)
    del inflow

    scene.blur(image, scene.vary(0.55, 1.7))
    image *= np.exp(scene.vary(0.08, 2.5) * canvas.texture(canvas.extent.max() / 3, rng))
    slab_seams = 0.2 * scene.sometimes() * np.sin(rng.uniform(6, 14) * canvas.relative_axes()[0])
    image *= 1 + slab_seams
    sigma, gain = scene.vary(22, 2.2), scene.vary(1, 3)
    for slab in slabs_of(image):
        slab[:] = gain * np.sqrt((slab + scene.noise(slab, sigma)) ** 2 + scene.noise(slab, sigma) ** 2)
    return image, mask


_FAT_SLEEVE = 3.0  # its thickness, around target and other vessels alike


def ct(scene: Scene) -> Picture:
    """CT angiography in Hounsfield units. The target is the tree of one organ, among others just like it.

    Every vessel lies in a sleeve of fat, so the organ's higher density shows only some voxels away.
    """
    canvas, coarse, rng = scene.canvas, scene.canvas.coarser(2), scene.rng
    body = scene.lump((0, 0, 0), (4, 1.08, 1.12))
    turn = rng.choice([0, np.pi]) if scene.sided else rng.uniform(0, 2 * np.pi)
    organ = scene.lump((rng.uniform(-0.2, 0.2), 0.3 * np.cos(turn), 0.3 * np.sin(turn)), (1.2, 0.6, 0.6), 0.1)
    margin = 1 + min(6 / (0.3 * canvas.extent[1:].min()), 0.25)

    def in_organ(points: np.ndarray) -> np.ndarray:
        at = canvas.relative(points)
        return (organ.level(at) < 0.9) & (body.level(at) < 0.8)

    def elsewhere(points: np.ndarray) -> np.ndarray:
        at = canvas.relative(points)
        return (organ.level(at) > margin) & (body.level(at) < 0.8)

    growth, share = scene.arteries(), scene.vary(0.008, 1.3)
    target, others = scene.grow(growth, in_organ, share), scene.grow(growth, elsewhere, share)
    blood = scene.vary(350, 1.45)

    level = body.level(coarse.relative_axes())
    tissue = np.interp(level, [0.91, 0.93, 0.98, 1], [35, -90, -90, -1000]).astype(np.float32)
    paint(tissue, (organ.level(coarse.relative_axes()) < 1.05) & (level < 0.9), 35 + scene.vary(60, 1.4))
    tissue += scene.vary(7, 1.6) * coarse.texture(8, rng) + scene.vary(3, 2) * coarse.texture(60, rng)
    both = target + others
    sleeves = both[both.rank % 4 == 0]
    paint(tissue, coarse.balls(sleeves.points, sleeves.radii + _FAT_SLEEVE), -40)
    z, y, _ = coarse.relative_axes()
    ribs = np.sin(canvas.extent[0] / 8 * z + 2 * y + turn) > 0.4
    paint(tissue, ribs & (np.abs(level - 0.88) < 0.04), scene.vary(750, 1.4) + 150 * coarse.texture(4, rng))
    paint(tissue, scene.sometimes() * _sheets(scene, coarse) * (level < 0.9), blood)
    image = resample(tissue, canvas.shape)
    scene.add_blobs(
        image, elsewhere, share=scene.vary(0.002, 3), radius=2.2, value=scene.vary(1.3 * blood, 1.6)
    )
    scene.add_vessels(image, others, blood)
    mask = scene.add_vessels(image, target, blood)

    scene.blur(image, scene.vary(0.6, 1.5))
    sigma = scene.vary(20, 2)
    for slab in slabs_of(image):
        slab[:] = np.maximum(slab + scene.noise(slab, sigma), -1024)
    return image, mask


def microscopy(scene: Scene) -> Picture:
    """A fluorescent capillary bed among labelled cells, with shot noise, fading with depth."""
    canvas, rng = scene.canvas, scene.rng
    calibre = scene.vary(1, 1.4) * min(float(canvas.extent.prod()) ** (1 / 3) / 150, 1) ** 0.4
    trunks = int(canvas.extent.prod() ** (1 / 3) / 60) + 1
    growth = Growth(canvas.extent, 4.5 * calibre, 2.2 * calibre, trunks, loops=True)

    def anywhere(points: np.ndarray) -> np.ndarray:
        return np.ones(len(points), bool)

    glow = scene.vary(0.12, 2)
    image = glow * np.exp(scene.vary(0.25, 1.8) * canvas.texture(20, rng))
    paint(image, scene.sometimes() * np.clip(canvas.texture(30, rng) - 1, 0, 1), 0.7)  # leaked dye
    scene.add_blobs(
        image, anywhere, share=scene.vary(0.003, 3), radius=4 * calibre, value=scene.vary(0.6, 1.6)
    )
    plasma = np.exp(0.2 * canvas.texture(40, rng) + scene.vary(0.12, 2) * canvas.texture(4, rng))
    mask = scene.add_vessels(image, scene.grow(growth, anywhere, scene.vary(0.05, 1.5)), plasma)

    scene.blur(image, scene.vary(1, 1.5) * np.array([0.6, 0.8, 0.8]))
    image *= np.exp(scene.vary(0.5, 1.8) * (canvas.relative_axes()[0] - 1))
    photons, gain = scene.vary(30, 3), scene.vary(20, 2)
    for slab in slabs_of(image):
        slab[:] = 100 + gain * (rng.poisson(photons * slab) + scene.noise(slab, 0.5))
    return image, mask


@dataclass(frozen=True)
class Kind:
    draw: Callable[[Scene], Picture]
    channel: str
    spacing: tuple[float, float, float]  # the usual one, in mm along (x, y, z)


KINDS = {
    "mra": Kind(mra, "MRA", (0.5, 0.5, 0.6)),
    "ct": Kind(ct, "CT", (0.7, 0.7, 0.8)),
    "microscopy": Kind(microscopy, "fluorescence", (0.001, 0.001, 0.003)),
}
