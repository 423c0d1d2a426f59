"""Tell where two classes form a junction from where they only touch.

Classes meet where one vessel goes on as another or branches off it, where a border runs along one vessel, and
where two vessels touch. Only in the last case has the mask a waist between them at which neither ends.
"""

from typing import NamedTuple

import numpy as np

from vesselseg.analysis.graph.extraction import extract_graph
from vesselseg.analysis.sparse.arrays import (
    dot,
    linked_groups,
    maxima_by,
    medians_by,
    nearest,
    norm,
    quick_tree,
)
from vesselseg.analysis.sparse.skeleton import wall_tree
from vesselseg.analysis.sparse.voxels import VoxelSet
from vesselseg.geometry.grid import Grid

# Tuned on the pairs of tubes of benchmarks/measure.py, and on four label maps of the brain's vessels.
# A contact's depth under the mask's surface is counted in depths of the thinner vessel's axis.
_WAIST_DEPTH = 1.1  # a border along one vessel has about 1.6
_WEDGE_DEPTH = 1.6  # a branch that leaves at an acute angle begins as a wedge on its parent
_JUNCTION_RADII = 2  # how far from a vessel's end its junction reaches, besides one voxel
# A vessel under `_TWIG` as wide as another may begin beside it, and touch it for this many junctions' reach.
_TWIG, _TWIG_JUNCTIONS = 0.7, 6
_PATCH_GAP = 6  # voxels: vessels that barely touch do so only here and there


class _Axes(NamedTuple):
    """For both voxels (M, 2) of each contact, the nearest point on the centreline of its class alone."""

    points: np.ndarray  # a number for the point
    places: np.ndarray  # (M, 2, 3), in mm
    tangents: np.ndarray  # (M, 2, 3)
    radii: np.ndarray
    ends: np.ndarray  # a number for the free end that it lies at, or 0


def only_touch(
    vessel: VoxelSet, classes: np.ndarray, groups: np.ndarray, contacts: np.ndarray, grid: Grid
) -> tuple[np.ndarray, np.ndarray]:
    """Which `contacts` (M, 2) between voxels of `vessel` are no junction, and the patch that each lies in.

    Each voxel has one of the `classes` (N,), and one of the `groups` (N,), in which no two classes touch.
    A patch is a stretch of contacts between two classes.
    """
    indices, voxel = vessel.points(), max(grid.spacing)
    axes, touching = _own_axes(indices, groups, contacts, grid), indices[contacts]
    middles = touching.mean(axis=1) * grid.spacing
    patches = _patches(middles / voxel, classes[contacts])
    depths, is_waist = _waists(vessel, middles, patches, axes, grid)

    offsets = grid.to_patient(touching[:, ::-1]) - axes.places
    off_axis = norm(offsets - dot(offsets, axes.tangents)[..., None] * axes.tangents)
    runs_into = (axes.ends > 0) & ((off_axis < axes.radii / 2) | (depths > _WEDGE_DEPTH)[:, None])
    # An end that runs into nothing may have been drawn beside the vessel that it belongs to.
    is_loose = (axes.ends > 0) & ~np.isin(axes.ends, axes.ends[runs_into])
    reaches = _JUNCTION_RADII * axes.radii + voxel
    lengths = _extents(middles, patches)[patches, None] / reaches
    is_apart = is_waist & ~np.isin(patches, patches[((runs_into | is_loose) & (lengths < 2)).any(axis=1)])
    # A branch may run beside its parent for long. Then only its beginning is a junction.
    is_twig = is_loose & (axes.radii < _TWIG * axes.radii[:, ::-1]) & (lengths < _TWIG_JUNCTIONS)
    joints, sides = np.nonzero((runs_into | is_twig) & is_apart[:, None])
    if len(joints):
        places = np.column_stack([middles, patches * 2 * reaches.max()])
        distances, closest = nearest(quick_tree(places[joints]), places)
        is_apart &= distances > reaches[joints, sides][closest]
    return is_apart, patches


def _own_axes(indices: np.ndarray, groups: np.ndarray, contacts: np.ndarray, grid: Grid) -> _Axes:
    touching, sides = np.unique(contacts, return_inverse=True)
    parts, count, voxel = [], 1, max(grid.spacing)
    for group in np.unique(groups[touching]):
        graph = extract_graph(VoxelSet(indices[groups == group]), grid)
        rows = np.flatnonzero(groups[touching] == group)
        points = graph.owners(grid.to_patient(indices[touching[rows]]))
        radii, arms = graph.radii[points], 2 * graph.segments[points, None] + [0, 1]
        to_ends = np.where(graph.degrees[arms] == 1, graph.arc_from_ends[points], np.inf)
        ends = (count + arms[:, 0] + to_ends.argmin(axis=1)) * (to_ends.min(axis=1) < radii + voxel)
        tangents = graph.tangents(2 * graph.radii.clip(min=voxel))[points]
        parts.append((rows, count + points, graph.points[points], tangents, radii, ends))
        count += len(graph.points)
    rows, *columns = map(np.concatenate, zip(*parts, strict=True))
    return _Axes(*(column[np.argsort(rows)[sides]] for column in columns))


def _patches(places: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """A number from 0 for each contact, shared by those near it. `places` (M, 3) are in voxels."""
    cells = np.column_stack([(places + 0.01) // 2, classes * _PATCH_GAP]).astype(np.intp)
    cells, cell_of = np.unique(cells, axis=0, return_inverse=True)
    links = quick_tree(cells).query_pairs(_PATCH_GAP / 2, output_type="ndarray")
    return linked_groups(links, len(cells))[cell_of].astype(np.intp)


def _waists(
    vessel: VoxelSet, middles: np.ndarray, patches: np.ndarray, axes: _Axes, grid: Grid
) -> tuple[np.ndarray, np.ndarray]:
    """Each contact's depth, and whether its patch is a waist in most sections of the thinner vessel."""
    walls, span = wall_tree(vessel, grid.shape, grid.spacing), axes.points.max() + 1
    _, firsts, back = np.unique(axes.points, return_index=True, return_inverse=True)
    centres = (axes.places.reshape(-1, 3)[firsts] - grid.affine[:3, 3]) @ np.linalg.inv(grid.affine[:3, :3]).T
    own = nearest(walls, centres * grid.spacing)[0].clip(min=min(grid.spacing) / 2)[back]
    depths = nearest(walls, middles)[0] / own.min(axis=1)
    is_first_thinner = (np.bincount(patches, own[:, 0] - own[:, 1]) < 0)[patches]
    sections, section_of = np.unique(
        patches * span + np.where(is_first_thinner, *axes.points.T), return_inverse=True
    )
    deepest = maxima_by(section_of, depths, len(sections))
    return depths, (medians_by(sections // span, deepest) < _WAIST_DEPTH)[patches]


def _extents(places: np.ndarray, patches: np.ndarray) -> np.ndarray:
    """The diagonal of the box around each patch."""
    order = np.argsort(patches)
    firsts = np.flatnonzero(np.diff(patches[order], prepend=-1))
    return norm(np.maximum.reduceat(places[order], firsts) - np.minimum.reduceat(places[order], firsts))
