"""Vessel beds: thin or very thick, sparse or dense, with stenoses and aneurysms."""

import numpy as np

from vesselseg.phantoms.canvas import Canvas
from vesselseg.phantoms.randomized.draws import log_uniform
from vesselseg.phantoms.trees import Growth, Tree

FULL = 255
_THICKEST = 16.0  # the largest radius. Thicker vessels are found on a coarser copy of the scan.


def draw_bed(canvas: Canvas, rng: np.random.Generator) -> np.ndarray:
    """Bytes (3, z, y, x): the share of each voxel in a vessel, the share in its core, and the label.

    The label is 1 in a vessel and 2 on its centreline, which keeps one thinner than a voxel connected.
    """
    tree = _diseased(_winding(_grown(canvas, rng), rng), rng)
    # Balls a third of their radius apart still make a smooth wall.
    spaced = tree[tree.rank % np.maximum(tree.radii / 1.5, 1).astype(int) == 0]
    share = canvas.balls(spaced.points, spaced.radii)
    core = np.zeros_like(share)
    wide = spaced[spaced.radii > 2.5]
    if len(wide.radii) and rng.random() < 0.25:
        core = canvas.balls(wide.points, wide.radii - rng.uniform(1, 2))
    label = (share > 0.5).astype(np.uint8)
    label[canvas.voxels_at(tree.points)] = 2
    return np.stack([share * FULL, core * FULL, label]).astype(np.uint8)


def _grown(canvas: Canvas, rng: np.random.Generator) -> Tree:
    trunk = log_uniform(rng, 1, 5) if rng.random() < 0.6 else log_uniform(rng, 4, _THICKEST)
    tip = max(trunk * log_uniform(rng, 0.15, 0.9), rng.uniform(0.6, 1.1))
    filled = min(log_uniform(rng, 0.003, 0.04) * (trunk * tip) ** 0.65, 0.35)
    # In layers, or vessels would mostly run along a deep box. Thin layers are beds, as in a retina.
    depth = max(canvas.extent[1] * rng.choice([0.3, 0.7, 1, 1]), 3 * trunk)
    layers = max(round(canvas.extent[0] / depth), 1)
    extent = canvas.extent / [layers, 1, 1]
    growth = Growth(extent, trunk, tip, int(rng.integers(1, 3)), loops=rng.random() < 0.35)
    trees = []
    for layer in range(layers):
        tree = growth.grow(lambda points: np.ones(len(points), bool), filled * extent.prod(), rng)
        # A little larger than the box, so that trunks leave it rather than end in it.
        points = 1.25 * (tree.points + layer * extent * [1, 0, 0]) - 0.125 * canvas.extent
        trees.append(Tree(points, tree.radii, tree.rank))
    return sum(trees[1:], trees[0])


def _winding(tree: Tree, rng: np.random.Generator) -> Tree:
    """Space itself is bent, so branches stay joined."""
    points = tree.points
    wavelength = log_uniform(rng, 14, 60) * max(float(np.median(tree.radii)) / 2, 1)
    for _ in range(4):
        across, along = np.linalg.qr(rng.normal(size=(3, 2)))[0].T
        phases = 2 * np.pi * (points @ along / wavelength + rng.random())
        points = points + np.outer(rng.uniform(0, 0.13) * wavelength * np.sin(phases), across)
    return Tree(points, tree.radii, tree.rank)


def _diseased(tree: Tree, rng: np.random.Generator) -> Tree:
    waves = np.sin(tree.points @ rng.normal(0, 0.2, (3, 2))).sum(axis=1)
    radii = tree.radii * np.exp(rng.uniform(0, 0.15) * waves)
    for place in rng.integers(len(radii), size=rng.poisson(3)):
        distances = (np.arange(len(radii)) - place) / (radii[place] * rng.uniform(2, 6))
        change = rng.uniform(-0.7, -0.3) if rng.random() < 0.65 else rng.uniform(0.4, 1.3)
        radii = radii * (1 + change * np.exp(-np.square(distances)))
    return Tree(tree.points, radii.clip(0.5, 1.2 * _THICKEST), tree.rank)
