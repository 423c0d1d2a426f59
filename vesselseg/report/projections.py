"""A scene seen from three directions, as radiologists lay them out."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageColor
from scipy.spatial import ConvexHull, Delaunay

from vesselseg.analysis.sparse.voxels import CELL
from vesselseg.report.scene import Overlay, Scene, Window, to_grey

_LOWEST_HOUNSFIELD = 0  # air, fat and the filler around a CT are all black
_DARKER = np.rint(255 * np.linspace(0, 1, 256) ** 1.5).astype(np.uint8)  # maxima make all tissue bright
_HULL_CELLS = 96  # along each axis
_SHADES = np.array([1.0, 0.88, 0.76, 0.64])  # of a mask, from near to far


class View(NamedTuple):
    name: str
    sides: str  # at the top, right, bottom and left
    plane: str  # its name where there is no patient
    axis: int  # of the scene, along which it looks
    towards: int  # 1 if it looks up that axis, else -1


VIEWS = (
    View("Axial", "ALPR", "XY", 0, 1),
    View("Coronal", "SLIR", "XZ", 1, -1),
    View("Sagittal", "SPIA", "YZ", 2, 1),
)


@dataclass(frozen=True, eq=False)
class Panel:
    """One direction. The images are of one size, and show the true aspect when stretched to the mm."""

    title: str
    sides: str
    width_mm: float
    height_mm: float
    scan: Image.Image | None  # grey
    overlays: dict[str, Image.Image]  # RGBA


def project(scene: Scene, longest: int) -> list[Panel]:
    """Projections with at most `longest` pixels a side. No thin vessel is lost by shrinking."""
    extents = np.multiply(scene.grid.shape, scene.grid.spacing)
    pixels = np.clip(np.rint(extents / extents.max() * longest).astype(int), 1, scene.grid.shape)
    cells = (2 * scene.points + 1) * pixels // (2 * np.array(scene.grid.shape))
    projected = _minima if scene.is_dark else _maxima
    greys = [None] * len(VIEWS) if scene.scan is None else projected(scene, scene.scan)
    panels = []
    for view, grey in zip(VIEWS, greys, strict=True):
        down, across = (axis for axis in range(3) if axis != view.axis)
        shape = int(pixels[down]), int(pixels[across])
        places = cells[:, down] * shape[1] + cells[:, across]
        depths = view.towards * scene.points[:, view.axis]
        # Greyed white could pass for scan, so only the mask is shaded by depth.
        overlays = {
            overlay.name: _image(_painted(overlay, places, None if number else depths, shape))
            for number, overlay in enumerate(scene.overlays)
        }
        scan = None if grey is None else _image(grey).resize(shape[::-1], Image.Resampling.LANCZOS)
        title, sides = (view.plane, "") if scene.grid.is_microscopic else (view.name, view.sides)
        panels.append(Panel(title, sides, float(extents[across]), float(extents[down]), scan, overlays))
    return panels


def scale_bar(width_mm: float) -> tuple[float, str]:
    """A round length in mm, of at most a quarter of the width, and its caption."""
    decade = 10.0 ** math.floor(math.log10(width_mm / 4))
    length = decade * max(step for step in (1, 2, 5) if step == 1 or step * decade <= width_mm / 4)
    return length, f"{length:g} mm" if length >= 1 else f"{1000 * length:g} µm"


def _image(pixels: np.ndarray) -> Image.Image:
    """In all three views, rows and columns both run against the scene's axes."""
    return Image.fromarray(np.ascontiguousarray(pixels[::-1, ::-1]))


def _maxima(scene: Scene, scan: np.ndarray) -> list[np.ndarray]:
    maxima = [scan.max(axis=view.axis) for view in VIEWS]
    window = scene.window or _window_of(np.concatenate(maxima, axis=None), scene.is_ct)
    greys = [to_grey(maximum, window) for maximum in maxima]
    return greys if scene.window or scene.is_ct else [_DARKER[grey] for grey in greys]


def _minima(scene: Scene, scan: np.ndarray) -> list[np.ndarray]:
    """Air and bone are as dark as the vessels, so a ray that meets the vessels' convex hull keeps to it."""
    hull, brightest = _hull(scene), scan.max()
    minima = [
        np.where(hull.any(axis), scan.min(axis, where=hull, initial=brightest), scan.min(axis))
        for axis in (view.axis for view in VIEWS)
    ]
    inside = np.concatenate([one[hull.any(view.axis)] for view, one in zip(VIEWS, minima, strict=True)])
    window = scene.window or _window_of(inside, is_ct=False)
    return [to_grey(minimum, window) for minimum in minima]


def _hull(scene: Scene) -> np.ndarray:
    """Which voxels lie in the convex hull of the scene's points, to within a coarse cell."""
    shape = np.array(scene.grid.shape)
    counts = shape.clip(max=_HULL_CELLS)
    is_marked = np.zeros(counts, bool)
    is_marked[tuple((scene.points * counts // shape).T)] = True
    so_far = is_marked.cumsum(axis=2)
    is_outermost = is_marked & ((so_far == 1) | (so_far == so_far[..., -1:]))  # of its row
    corners = (np.argwhere(is_outermost)[:, None] + CELL).reshape(-1, 3)
    centres = np.moveaxis(np.indices(is_marked.shape), 0, -1) + 0.5
    cells = Delaunay(corners[ConvexHull(corners).vertices]).find_simplex(centres) >= 0
    for axis, size in enumerate(shape):
        cells = cells.take(np.arange(size) * counts[axis] // size, axis)
    return cells


def _window_of(maxima: np.ndarray, is_ct: bool) -> Window:
    """Up to the brightest structures, so that bone does not burn out the vessels before it."""
    low, high = np.percentile(maxima, [1, 99.8]).tolist()
    return max(low, _LOWEST_HOUNSFIELD) if is_ct and high > _LOWEST_HOUNSFIELD else low, high


def _painted(
    overlay: Overlay, places: np.ndarray, depths: np.ndarray | None, shape: tuple[int, int]
) -> np.ndarray:
    """Each pixel takes the commonest code on its ray: the nearest would show only each vessel's rim."""
    size = math.prod(shape)
    palette = np.zeros((256, 4), np.uint8)
    for code, key in overlay.legend.items():
        palette[code] = ImageColor.getcolor(key.colour, "RGBA")
    colours = palette[overlay.commonest(places, size)]
    if depths is not None and overlay.codes.any():
        places, depths = places[overlay.codes > 0], depths[overlay.codes > 0]
        steps = np.full(size, len(_SHADES) - 1)
        np.minimum.at(steps, places, (depths - depths.min()) * len(_SHADES) // (np.ptp(depths) + 1))
        colours[:, :3] = colours[:, :3] * _SHADES[steps, None]
    return colours.reshape(*shape, 4)
