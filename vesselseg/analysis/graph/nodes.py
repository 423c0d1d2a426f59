"""Where branch points and end points lie, judged from the fitted cores of the segments."""

import numpy as np
from scipy.special import expit

from vesselseg.analysis.graph.structure import Graph
from vesselseg.analysis.sparse.arrays import dot, maxima_by, means_by, norm, sums_by, unit
from vesselseg.analysis.sparse.pieces import label_pieces
from vesselseg.analysis.sparse.voxels import FACE_STEPS, VoxelSet, voxels_at, within
from vesselseg.geometry.grid import Grid

# Tuned on the forks and ends of benchmarks/measure.py.
_STAY = 0.01  # the pull of a junction's thinned place, against 1 for each axis
_BLUNT = 0.7  # the last half radius of a cut vessel holds as much as the one before; that of a cap 0.45
_TAPERED = 0.8  # of the core's radius: a thinner tip has a radius of its own
_CLEARANCE = 0.15  # voxels by which a shape's wall should miss the voxels' centres
_SHIFTS = np.linspace(-0.5, 0.5, 5)  # voxels by which a shape is moved along its axis to fit
_DOUBT = 0.05  # voxels²: misfits that differ by less leave the shape open
_CLEAR_CUT = 1.3  # a cut must fit this many times better than a cap, as most tips are rounded
_CLEAR_CAP = 2  # a tip that fits a cap this many times better than a cut is not blunt
_WAY = np.linspace(0, 1, 17)  # where a junction's move is checked against the mask


def node_places(thinned: Graph, cores: Graph, vessel: VoxelSet, owners: np.ndarray, grid: Grid) -> np.ndarray:
    """For each arm, the place of its node. `owners` has a point of `cores` for each vessel voxel."""
    places = cores.points[cores.arm_points]
    seams, forks, tips = map(np.flatnonzero, (cores.degrees == 2, cores.degrees > 2, cores.degrees == 1))
    places[seams] = (places[seams] + places[seams ^ 1]) / 2
    places[forks] = _branch_points(cores.arms(forks), thinned.arms(forks), vessel, grid)
    tip_of, voxels = _tip_voxels(cores, tips, owners)
    is_own = _in_piece_of(thinned.points[thinned.arm_points[tips]], tip_of, voxels, vessel, grid)
    places[tips] = _end_points(cores.arms(tips), tip_of[is_own], vessel.keys[voxels[is_own]], vessel, grid)
    return places


def _branch_points(arms: Graph, thinned: Graph, vessel: VoxelSet, grid: Grid) -> np.ndarray:
    """Each goes to where its arms' axes come closest, as far as that is near and in the mask."""
    voxel = max(grid.spacing)
    _, one_arm, node_of = np.unique(arms.nodes[:, 0], return_index=True, return_inverse=True)
    origins, radii = thinned.points[thinned.firsts[one_arm]], thinned.radii[thinned.firsts[one_arm]]
    shifts = _meeting_points(arms, node_of, origins, voxel)
    shifts *= ((3 * radii + 2 * voxel) / norm(shifts).clip(min=voxel)).clip(max=1)[:, None]
    inside = vessel.holds(voxels_at(origins + _WAY[1:, None, None] * shifts, grid))
    return (origins + _WAY[np.logical_and.accumulate(inside).sum(axis=0), None] * shifts)[node_of]


def _meeting_points(arms: Graph, node_of: np.ndarray, origins: np.ndarray, voxel: float) -> np.ndarray:
    """The least-squares points, from `origins`. A short arm's axis is unsure and counts for less."""
    spans = (4 * arms.radii[arms.firsts]).clip(min=6 * voxel)
    offsets, headings = arms.points[arms.firsts] - origins[node_of], arms.headings(spans)
    bends = headings - arms.headings(2 * spans)  # over a span, and taken to go on
    headings = unit(headings + bends * (1 + norm(offsets) / spans)[:, None])
    trust = (arms.lengths / spans).clip(max=1) ** 2
    across = (np.eye(3) - headings[:, :, None] * headings[:, None]) * trust[:, None, None]
    normals = _STAY * np.eye(3) + sums_by(node_of, across.reshape(-1, 9), len(origins)).reshape(-1, 3, 3)
    pulls = sums_by(node_of, dot(across, offsets[:, None]), len(origins))
    return np.linalg.solve(normals, pulls[..., None])[..., 0]


def _tip_voxels(cores: Graph, tips: np.ndarray, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of a place in `tips` and a voxel, for those whose owner lies within a radius of that tip."""
    tip_of_arm = np.full(2 * len(cores), -1)
    tip_of_arm[tips] = np.arange(len(tips))
    arms = 2 * cores.segments + np.arange(2)[:, None]
    lasts = cores.arm_points[arms]
    near = (tip_of_arm[arms] >= 0) & (norm(cores.points - cores.points[lasts]) <= cores.radii[lasts])
    sides, voxels = np.nonzero(near[:, owners])
    return tip_of_arm[arms[sides, owners[voxels]]], voxels


def _in_piece_of(
    tips: np.ndarray, tip_of: np.ndarray, voxels: np.ndarray, vessel: VoxelSet, grid: Grid
) -> np.ndarray:
    """Which `voxels` are connected to their one of the `tips` (M, 3), and not part of a vessel beside it."""
    indices, pieces = voxels_at(tips, grid), label_pieces(vessel)
    own = pieces.take(np.searchsorted(vessel.keys, vessel.keys_of(indices)), mode="clip")
    return (pieces[voxels] == own[tip_of]) | ~vessel.holds(indices)[tip_of]


def _end_points(
    arms: Graph, arm_of: np.ndarray, keys: np.ndarray, vessel: VoxelSet, grid: Grid
) -> np.ndarray:
    """A cut vessel ends on the cut, and a rounded one at the centre of its cap: whichever fits better.

    Where too few voxels tell them apart, the end lies between the two.
    The voxels with the `keys` (N,) lie around the starts of the arms `arm_of` (N,).
    """
    lasts, radii, voxel = arms.points[arms.firsts], arms.radii[arms.firsts], max(grid.spacing)
    headings = arms.headings((1.5 * radii).clip(min=3 * voxel))
    offsets = grid.to_patient(vessel.points_of(keys)) - lasts[arm_of]
    beyond = dot(offsets, headings[arm_of]) > 0
    arm_of, offsets, keys = arm_of[beyond], offsets[beyond], keys[beyond]
    headings = unit(headings * radii[:, None] + means_by(arm_of, offsets, len(arms)))
    ahead = dot(offsets, headings[arm_of])
    furthest, counts = maxima_by(arm_of, ahead, len(arms)), np.bincount(arm_of, minlength=len(arms))

    def in_scan(distances: np.ndarray) -> np.ndarray:
        return within(voxels_at(lasts + headings * distances[:, None], grid), grid.shape)

    # Both shapes get the volume of the voxels.
    cuts = np.minimum(counts * grid.voxel_volume / (np.pi * radii**2), furthest + voxel / 2)
    least = furthest - radii / 3 - voxel / 2  # a flattened vessel holds less than its radius says
    cuts = np.where((least > cuts) & in_scan(least), least, cuts)
    caps = (cuts - 2 / 3 * radii).clip(min=0)
    room = radii[arm_of] ** 2 - (dot(offsets, offsets) - ahead**2)
    walled, sides = np.nonzero(~vessel.filled[keys[:, None] + FACE_STEPS @ vessel.strides])
    pairs = np.stack([offsets[walled], offsets[walled] + (FACE_STEPS @ grid.affine[:3, :3].T)[sides]])
    as_cut, as_cap = _misfits(pairs, arm_of[walled], headings, radii, cuts, min(grid.spacing))
    chances = expit((as_cap - _CLEAR_CUT * as_cut) / _DOUBT) * (arms.lengths > radii)  # a lump has no axis
    chances[~in_scan(cuts + voxel / 2)] = 1
    # A vessel that flares, tapers or is flat fits neither shape, but a cut shows in its last two slabs.
    on_axis = room >= (radii**2 - (radii / 3).clip(min=voxel) ** 2)[arm_of]
    walls = maxima_by(arm_of[on_axis], ahead[on_axis], len(arms))

    def in_last(depths: np.ndarray) -> np.ndarray:
        return np.bincount(arm_of, ahead > (walls - depths)[arm_of], len(arms)) * grid.voxel_volume

    tips = radii
    for _ in range(3):  # to the radius of a cap that holds as much as the tip does
        tips = np.minimum(tips, np.cbrt(in_last(tips) * 1.5 / np.pi).clip(min=voxel))
    tapers = (tips < _TAPERED * radii) & (walls > radii)
    slabs = np.minimum(np.where(tapers, tips, radii), walls) / 2
    is_blunt = (slabs >= 1.5 * voxel) & (in_last(slabs) >= _BLUNT * (in_last(2 * slabs) - in_last(slabs)))
    is_blunt &= as_cut < _CLEAR_CAP * as_cap
    lengths = np.maximum(caps + chances * (cuts - caps), (walls - tips) * tapers)
    lengths = np.where(is_blunt, cuts.clip(walls, walls + voxel / 2), lengths)
    return lasts + headings * lengths[:, None]


def _misfits(
    pairs: np.ndarray,
    arm_of: np.ndarray,
    headings: np.ndarray,
    radii: np.ndarray,
    cuts: np.ndarray,
    voxel: float,
) -> tuple[np.ndarray, np.ndarray]:
    """How badly a cut and a cap part each tip's voxels from the background: a sum of squares, in voxels².

    `pairs` (2, N, 3) are a voxel and its empty neighbour, in mm from the start of the arm `arm_of` (N,).
    """
    ahead, own = dot(pairs, headings[arm_of]), radii[arm_of]
    aside = np.sqrt((dot(pairs, pairs) - ahead**2).clip(min=0))

    def misfit(above_wall: np.ndarray) -> np.ndarray:
        errors = (above_wall * [[1 / voxel], [-1 / voxel]] + _CLEARANCE).clip(min=0)
        return np.bincount(arm_of, (errors**2).sum(axis=0), len(radii))

    as_cut, as_cap = [], []
    for shift in _SHIFTS * voxel:
        beyond = ahead - (cuts + shift)[arm_of]
        as_cut.append(misfit(np.maximum(beyond, aside - own)))
        as_cap.append(misfit(np.sqrt((beyond + 2 / 3 * own).clip(min=0) ** 2 + aside**2) - own))
    return np.min(as_cut, axis=0), np.min(as_cap, axis=0)
