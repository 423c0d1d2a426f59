"""The cross-section of the lumen at each point of a centreline."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vesselseg.analysis.graph.smoothing import fill_along, known_neighbours, smooth_along, without_ringing
from vesselseg.analysis.graph.structure import Graph
from vesselseg.analysis.lumen.half_maximum import scan_walls
from vesselseg.analysis.sparse.arrays import norm, unit
from vesselseg.analysis.sparse.rays import FAN, mask_walls, planes_across, voxel_size_in
from vesselseg.analysis.sparse.voxels import VoxelSet, voxels_at, within
from vesselseg.geometry.grid import Grid
from vesselseg.io.scans import Scan

_LIMIT_RADII = 3  # how far a ray runs, besides two voxels: to the end of an ellipse of 9 to 1
_OFF_CENTRE = 0.25  # radii between a section's centroid and its fan, at which the fan is cast anew
_BEHIND_VOXELS = (1.25, 2.5)  # where a neighbour hides the wall in a scan
# Tuned on the stenoses and healthy tubes of benchmarks/measure.py.
_SMOOTHING_VOXELS = 1.0
_CLEAR_CONTRAST = 10  # under it, a section leans on its neighbours. Tuned on a noisy CT of the liver
_STEP_VOXELS = 0.15  # smaller changes of the radius than this are smoothed, and larger ones kept
_RINGING_VOXELS = 3  # how far from a step in the radius those filters overshoot


@dataclass(frozen=True, eq=False)
class Sections:
    """One value (N,) for each point of a graph. Lengths are in mm.

    `diameters` are those of circles with the sections' areas, and `elongations` the ratios of their long and
    short axes. A section in a junction, at a tip or cut by the scan's edge is not `measured`: it has the
    values of the measured ones beside it. `voxels` is the size of a voxel in the section's plane.
    """

    diameters: np.ndarray
    elongations: np.ndarray
    measured: np.ndarray
    voxels: np.ndarray

    def at(self, points: np.ndarray) -> Sections:
        return Sections(*(values[points] for values in vars(self).values()))


def cross_sections(
    graph: Graph, lumens: Sequence[tuple[np.ndarray, VoxelSet]], grid: Grid, scan: Scan | None = None
) -> Sections:
    """Cut the mask across the evenly spaced points of `graph`. With a `scan`, its grey values place walls.

    Each of the `lumens` says which points (N,) are measured in which mask.
    """
    if not graph:
        return Sections(np.zeros(0), np.zeros(0), np.zeros(0, bool), np.zeros(0))
    tangents = graph.tangents(graph.mean_radii.clip(min=1.5 * max(grid.spacing))[graph.segments])
    planes = planes_across(tangents)
    voxels, voxels_along = voxel_size_in(planes, grid), norm(tangents @ grid.affine[:3, :3])
    limits = _LIMIT_RADII * graph.radii + 2 * voxels
    centres, walls = graph.points.copy(), np.zeros((len(planes), len(FAN)))
    lumen_of = np.zeros(len(planes), np.intp)
    for number, (own, vessel) in enumerate(lumens):
        lumen_of[own] = number
        centres[own], walls[own] = _centred_fans(centres[own], vessel, grid, planes[own], limits[own])
    measured = _is_plain_tube(graph, grid, centres, planes, walls, voxels, voxels_along, lumen_of)
    steps = (graph.lengths / (graph.counts - 1)).clip(min=min(grid.spacing) / 20)[graph.segments]
    reach, radii = voxels_along / steps, _radii(walls)
    blur = 6**-0.5  # that of trilinear interpolation, in voxels
    if scan is not None and measured.any():
        contrasts = np.zeros(len(walls))
        fans = centres[measured], planes[measured], walls[measured]
        is_blind = _face_a_neighbour(*fans, voxels[measured], [vessel for _, vessel in lumens], grid)
        walls[measured], contrasts[measured], blur = scan_walls(scan, *fans, is_blind)
        # Where the contrast is low, the difference between scan and mask is averaged over a longer stretch.
        weights = (contrasts / _CLEAR_CONTRAST) ** 4 + np.where(measured, 1e-3, 1e-9)
        radii = np.maximum(
            radii + smooth_along(graph, _radii(walls) - radii, 2 * reach, weights, order=1), radii / 4
        )
    # A segment with no section of its own keeps its fitted radius, moved as the others' were.
    shift = np.median((radii - graph.radii)[measured]) if measured.any() else 0
    radii = np.where(measured, radii, np.maximum(graph.radii + shift, graph.radii / 2))
    radii = _denoised(graph, fill_along(graph, radii, measured), reach, voxels, blur)
    elongations = fill_along(graph, np.where(measured, _elongations(walls), 1), measured)
    return Sections(2 * radii, smooth_along(graph, elongations, 2 * reach, order=1), measured, voxels)


def _denoised(
    graph: Graph, radii: np.ndarray, reach: np.ndarray, voxels: np.ndarray, blur: float
) -> np.ndarray:
    """Smooth the voxel steps out of `radii`, but keep a sharp neck. `reach` is a voxel's length in points.

    The areas are blurred along the path by a standard deviation of `blur` voxels, which is undone.
    """
    smooth = np.exp(smooth_along(graph, np.log(radii), _SMOOTHING_VOXELS * reach))
    areas = radii**2
    blurred = smooth_along(graph, areas, 2**0.5 * min(blur, 1) * reach, order=1)
    detail = np.sqrt(np.maximum(2 * areas - blurred, areas / 2)) - smooth
    sharp = smooth + detail * detail**2 / (detail**2 + (_STEP_VOXELS * voxels) ** 2)
    return without_ringing(graph, sharp, radii, _RINGING_VOXELS * reach)


def _centred_fans(
    places: np.ndarray, vessel: VoxelSet, grid: Grid, planes: np.ndarray, limits: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The fans' centres (N, 3) and walls (N, RAYS). A smooth centreline may pass by an eccentric lumen."""
    centres = places.copy()
    walls = mask_walls(vessel, grid, centres, planes, limits)
    offsets = _centroids(walls)
    off = norm(offsets) > _OFF_CENTRE * _radii(walls)
    centres[off] += np.einsum("ni,nij->nj", offsets[off], planes[off])
    walls[off] = mask_walls(vessel, grid, centres[off], planes[off], limits[off])
    return centres, walls


def _face_a_neighbour(
    centres: np.ndarray,
    planes: np.ndarray,
    walls: np.ndarray,
    voxels: np.ndarray,
    lumens: list[VoxelSet],
    grid: Grid,
) -> np.ndarray:
    """Which rays (N, RAYS) have another of the `lumens` right behind their wall."""
    if len(lumens) == 1:
        return np.zeros(walls.shape, bool)
    distances = walls + np.multiply.outer(_BEHIND_VOXELS, voxels)[..., None]
    behind = voxels_at(centres[:, None] + distances[..., None] * (FAN @ planes), grid)
    return np.any([lumen.holds(behind) for lumen in lumens], axis=(0, 1))


def _is_plain_tube(
    graph: Graph,
    grid: Grid,
    centres: np.ndarray,
    planes: np.ndarray,
    walls: np.ndarray,
    voxels: np.ndarray,
    voxels_along: np.ndarray,
    lumen_of: np.ndarray,
) -> np.ndarray:
    """Whether each section shows its own vessel, whole and alone."""
    directions = FAN @ planes
    beyond_walls = centres[:, None] + (walls + voxels[:, None] / 2)[..., None] * directions
    falls_short = walls < (graph.radii - voxels / 2)[:, None]
    is_cut_off = (falls_short & ~within(voxels_at(beyond_walls, grid), grid.shape)).any(axis=1)
    furthest = beyond_walls[np.arange(len(walls)), walls.argmax(axis=1)]
    owners = graph.owners(furthest)
    # Another lumen may begin right behind the wall. It spoils only a section that reaches well into it.
    beside = np.flatnonzero(lumen_of[owners] != lumen_of)
    if len(beside):
        inward = unit(centres[beside] - furthest[beside])
        owners[beside] = graph.owners(furthest[beside] + 1.5 * voxels[beside, None] * inward)
    is_shared = graph.segments[owners] != graph.segments
    is_tip = graph.degrees == 1
    margins = np.where(is_tip, graph.radii[graph.arm_points] / 2, graph.node_radii * (graph.degrees > 2))
    is_at_node = (graph.arc_from_ends <= margins.reshape(-1, 2)[graph.segments]).any(axis=1)
    is_spoilt = is_cut_off | is_shared | is_at_node | ~walls.any(axis=1)
    is_clear = np.ones(len(walls), bool)
    for spoilt in known_neighbours(graph, is_spoilt):  # interpolation carries a fault one voxel on
        is_clear &= ~is_spoilt[spoilt] | (np.abs(graph.arc - graph.arc[spoilt]) > voxels_along)
    return is_clear & ~is_spoilt


def _radii(walls: np.ndarray) -> np.ndarray:
    """(N,), of circles with the fans' areas."""
    return np.sqrt((walls**2).mean(axis=1))


def _centroids(walls: np.ndarray) -> np.ndarray:
    """(N, 2), in the fans' planes."""
    areas = (walls**2).sum(axis=1, keepdims=True)
    return 2 / 3 * walls**3 @ FAN / np.where(areas > 0, areas, 1)


def _elongations(walls: np.ndarray) -> np.ndarray:
    """The long axis over the short one, of the ellipse with each section's second moments."""
    walls = np.where(walls.any(axis=1, keepdims=True), walls, 1)
    centroids, areas = _centroids(walls), (walls**2).sum(axis=1)
    moments = np.einsum("nk,ki,kj->nij", walls**4, FAN, FAN) / (2 * areas[:, None, None])
    short, long = np.linalg.eigvalsh(moments - centroids[:, :, None] * centroids[:, None]).T
    return np.sqrt(long / np.maximum(short, long / _LIMIT_RADII**4))
