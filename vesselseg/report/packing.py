"""Scenes packed small enough to travel inside the page, each part at the finest size that fits its share."""

import io
import math
import zlib
from base64 import b64encode
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from vesselseg.geometry.grid import Grid
from vesselseg.report.projections import Panel, project
from vesselseg.report.scene import Scene, Window, to_grey

CT_WINDOW = (-100, 700)  # Hounsfield units: soft tissue is dark, and contrast stays below bone

_PICTURE_SIDES = (512, 384, 320, 256, 208, 160, 128, 96)  # pixels
_JPEG_QUALITIES = (85, 70, 50, 40)  # tried before voxels are merged
_MOST_VOXELS = 2**26  # the viewer holds two bytes for each
_LONGEST_EDGE = 2048  # voxels, so that a strip holds whole slices
_FEWEST_VOXELS = 32**3
_MARGIN = 16  # of the finest voxels, around the vessels
_STRIP_ROWS = 4096  # phones refuse a much larger canvas


@dataclass(frozen=True)
class PackedPanel:
    """A `Panel` with its images as data URLs, the scan's under the name `Scan`."""

    title: str
    sides: str
    width_mm: float
    height_mm: float
    images: dict[str, str]


def base64(content: bytes) -> str:
    return b64encode(content).decode()


def pack_panels(scene: Scene, budget: float) -> list[PackedPanel]:
    """The projections, in about `budget` characters."""
    size, tried = 0, math.inf
    for side in _PICTURE_SIDES:
        hopeless = size * (side / tried) ** 2 > budget and side != _PICTURE_SIDES[-1]
        if hopeless or side >= tried:
            continue
        panels = project(scene, side)
        packed = [_packed(panel) for panel in panels]
        size = sum(len(url) for panel in packed for url in panel.images.values())
        tried = max(max(panel.overlays["Mask"].size) for panel in panels)
        if size <= budget:
            break
    return packed


def pack_volume(scene: Scene, budget: float, *, with_scan: bool) -> dict[str, Any]:
    """The box around the vessels, for `unpack.js`, in about `budget` characters.

    Overlays are sparse: the steps between marked voxels as four planes of bytes, and then each one's codes.
    The scan is JPEG strips of axial slices.
    """
    low, high = _box(scene)
    box, window = None, None
    if with_scan and scene.scan is not None:
        box = scene.scan[tuple(map(slice, low, high, strict=True))]
        window = scene.window or _slice_window(scene, box, low)
    for factors in _coarsenings(high - low, np.array(scene.grid.spacing)):
        shape = -((low - high) // factors)
        marks = base64(zlib.compress(_marks(scene, (scene.points - low) // factors, shape)))
        images = [] if box is None or window is None else list(_strips(box, factors, window))
        strips = _jpegs(images, budget - len(marks))
        if len(marks) + sum(map(len, strips)) <= budget or shape.prod() <= _FEWEST_VOXELS:
            break
    to_scene = np.diag([*factors, 1.0])
    to_scene[:3, 3] = low + (factors - 1) / 2
    return describe_grid(Grid(tuple(shape.tolist()), scene.grid.affine @ to_scene)) | {
        "sided": not scene.grid.is_microscopic,
        "dark": scene.is_dark,
        "coarsened": factors[::-1].tolist(),
        "marks": marks,
        "overlays": [{"name": overlay.name, "legend": overlay.legend} for overlay in scene.overlays],
        "window": window,
        "strips": strips,
    }


def describe_grid(grid: Grid) -> dict[str, Any]:
    """What `viewer.js` needs to know of a grid whose axes run towards superior, anterior and right."""
    return {
        "shape": list(grid.shape),
        "spacing": list(grid.spacing),
        "affine": grid.affine.tolist(),
        "sided": not grid.is_microscopic,
    }


def _data_url(image: Image.Image, kind: str, **options: Any) -> str:
    stream = io.BytesIO()
    image.save(stream, kind, **options)
    return f"data:image/{kind};base64,{base64(stream.getvalue())}"


def _jpegs(images: list[Image.Image], budget: float) -> list[str]:
    for quality in _JPEG_QUALITIES:
        urls = [_data_url(image, "jpeg", quality=quality, optimize=True) for image in images]
        if sum(map(len, urls)) <= budget:
            break
    return urls


def _packed(panel: Panel) -> PackedPanel:
    images = {"Scan": _data_url(panel.scan, "webp", quality=70, method=2)} if panel.scan else {}
    for name, image in panel.overlays.items():
        images[name] = _data_url(image, "webp", lossless=True, quality=30, method=2)
    return PackedPanel(panel.title, panel.sides, panel.width_mm, panel.height_mm, images)


def _box(scene: Scene) -> tuple[np.ndarray, np.ndarray]:
    shape, spacing = np.array(scene.grid.shape), np.array(scene.grid.spacing)
    if not len(scene.points):
        return np.zeros(3, int), shape
    margin = np.ceil(_MARGIN * spacing.min() / spacing).astype(int)
    low, high = scene.points.min(axis=0) - margin, scene.points.max(axis=0) + 1 + margin
    return np.maximum(low, 0), np.minimum(high, shape)


def _coarsenings(shape: np.ndarray, spacing: np.ndarray) -> Iterator[np.ndarray]:
    """Ever larger blocks of voxels that the viewer can hold. The finest axes grow first."""
    factors = -(-shape // _LONGEST_EDGE)
    while True:
        if np.prod(shape / factors) <= _MOST_VOXELS:
            yield factors
        edges = np.where(factors < shape, factors * spacing, np.inf)
        factors = factors + (edges <= 1.25 * edges.min())


def _marks(scene: Scene, cells: np.ndarray, shape: np.ndarray) -> bytes:
    """A block is marked if any of its voxels is, so that thin vessels stay."""
    keys, owners = np.unique(np.ravel_multi_index(tuple(cells.T), tuple(shape)), return_inverse=True)
    planes = [np.diff(keys, prepend=0).astype("<u4").view(np.uint8).reshape(-1, 4).T]
    for overlay in scene.overlays:
        planes.append(overlay.commonest(owners, len(keys)))
    return b"".join(plane.tobytes() for plane in planes)


def _slice_window(scene: Scene, box: np.ndarray, low: np.ndarray) -> Window:
    """Over the tissue and the vessels, which are too rare to count among all voxels."""
    vessels = box[tuple((scene.points - low).T)]
    if scene.is_ct and not (scene.is_dark and np.median(vessels) < CT_WINDOW[0]):
        return CT_WINDOW
    darkest, brightest = np.percentile(box[::2, ::3, ::3], [1, 99.9]).tolist()
    faint, strong = np.percentile(vessels, [10, 90]).tolist() if len(vessels) else (darkest, brightest)
    return min(darkest, faint), max(brightest, strong)


def _strips(box: np.ndarray, factors: np.ndarray, window: Window) -> Iterator[Image.Image]:
    thick, block = int(factors[0]), (int(factors[2]), int(factors[1]))
    slices = [
        np.asarray(Image.fromarray(to_grey(slab.mean(axis=0, dtype=np.float32), window)).reduce(block))
        for slab in np.split(box, range(thick, len(box), thick))
    ]
    count = _STRIP_ROWS // len(slices[0])
    for start in range(0, len(slices), count):
        yield Image.fromarray(np.concatenate(slices[start : start + count]))
