"""What a vessel must be told from, as maps of numbered regions. Each patch gives them its own intensities."""

import numpy as np

from vesselseg.phantoms.canvas import Canvas
from vesselseg.phantoms.randomized.draws import log_uniform, smooth_field

REGIONS = 8


def _field(canvas: Canvas, rng: np.random.Generator, grain: float) -> np.ndarray:
    return smooth_field(rng, canvas.shape, grain * np.exp(rng.normal(0, 0.2, 3)) / canvas.voxel)


def _layers(canvas: Canvas, rng: np.random.Generator) -> np.ndarray:
    """Curved layers of uneven thickness, like the skull and scalp or the wall of the chest."""
    radius, direction = log_uniform(rng, 20, 250), rng.normal(size=3)
    centre = radius * direction / np.linalg.norm(direction)
    offsets = zip(canvas.relative_axes(), canvas.extent.tolist(), centre.tolist(), strict=True)
    depth = np.sqrt(sum((along * extent / 2 - middle) ** 2 for along, extent, middle in offsets)) - radius
    depth += rng.uniform(0, 4) * _field(canvas, rng, 35) + rng.uniform(0, 12)
    regions = np.zeros(canvas.shape, np.uint8)
    for number in range(1, rng.integers(3, REGIONS + 1)):
        regions[depth > 0] = number
        thickness = log_uniform(rng, 1.5, 10)
        depth -= thickness * (1 + rng.uniform(0, 0.7) * _field(canvas, rng, log_uniform(rng, 6, 30)))
    return regions


def _organs(canvas: Canvas, rng: np.random.Generator) -> np.ndarray:
    """Rounded organs that fill space, some with a capsule, and often with fat between them."""
    grain = log_uniform(rng, 25, 80)
    regions = np.zeros(canvas.shape, np.uint8)
    for number in range(1, REGIONS - 1, 2):
        level = _field(canvas, rng, grain) + rng.uniform(0, 0.15) * _field(canvas, rng, 8) - rng.uniform(0, 1)
        regions[level > 0] = number
        if rng.random() < 0.5:
            regions[level > log_uniform(rng, 2, 8) / grain] = number + 1
    return regions


def _folds(canvas: Canvas, rng: np.random.Generator) -> np.ndarray:
    """Folded sheets, like sulci, membranes, bowel walls and the fissures of a lung."""
    grain = log_uniform(rng, 12, 50)
    level = np.abs(_field(canvas, rng, grain)) * grain / 1.5
    regions = np.zeros(canvas.shape, np.uint8)
    regions[level < rng.uniform(0, 6)] = 1
    regions[level < log_uniform(rng, 0.6, 2.5)] = 2
    return regions * (_field(canvas, rng, 40) > rng.uniform(-1.5, 0.7))


def _bones(canvas: Canvas, rng: np.random.Generator) -> np.ndarray:
    """Irregular lumps with a shell around spongy marrow."""
    grain = log_uniform(rng, 14, 45)
    level = _field(canvas, rng, grain) + rng.uniform(0.1, 0.4) * _field(canvas, rng, grain / 3)
    level -= rng.uniform(0.6, 1.4)
    marrow = level > log_uniform(rng, 2, 6) / grain
    return (level > 0).astype(np.uint8) + marrow + (marrow & (_field(canvas, rng, rng.uniform(2, 5)) > 0.5))


def draw_anatomy(canvas: Canvas, rng: np.random.Generator) -> np.ndarray:
    """Numbers below `REGIONS`. Region 0 is the plain tissue."""
    kinds = [_layers, _layers, _organs, _organs, _folds, _bones]
    return kinds[rng.integers(len(kinds))](canvas, rng)


def draw_cells(canvas: Canvas, rng: np.random.Generator) -> np.ndarray:
    """Cells, nodules or specks: 1 in a body, 2 in its nucleus, and 3 in a smaller speck between them."""
    radius = log_uniform(rng, 1.2, 11)
    volume = float(canvas.extent.prod())
    count = int(np.clip(log_uniform(rng, 0.003, 0.1) * volume / (4 * radius**3), 3, 1200))
    centres, radii = rng.random((count, 3)) * canvas.extent, radius * rng.uniform(0.6, 1.2, count)
    lobes = centres + rng.normal(0, rng.uniform(0.1, 0.55) * radius, (count, 3))
    cells = (canvas.balls(np.concatenate([centres, lobes]), np.append(radii, 0.8 * radii)) > 0.5).view("u1")
    if radius > 3 and rng.random() < 0.6:
        cells[canvas.balls(centres, radii * rng.uniform(0.3, 0.75)) > 0.5] = 2
    if rng.random() < 0.5:
        specks = rng.random((int(log_uniform(rng, 30, 1000)), 3)) * canvas.extent
        cells[canvas.balls(specks, rng.uniform(0.6, 2.2, len(specks))) > 0.5] = 3
    return cells
