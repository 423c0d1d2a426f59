"""Fill the holes inside vessels, of which thinning would make loops and shells."""

import numpy as np

from vesselseg.analysis.sparse.arrays import linked_groups, ranges, ranks_by
from vesselseg.analysis.sparse.pieces import cavities, holes_in_slices, touching_runs
from vesselseg.analysis.sparse.thinning_rules import contact_euler, neighbours_connect
from vesselseg.analysis.sparse.voxels import FACE_STEPS, VoxelSet, within
from vesselseg.geometry.grid import Grid

# From inside a long tube, 94% of all directions meet the wall within three radii. From the middle of a ring
# whose hole is as wide as its vessel, half of them do.
_REACH_RADII = 3
_ENCLOSED = 0.85
_IN_MOUTH = 0.56  # in the plane of a mouth, just under half of them do
_DIRECTIONS, _STEPS_AT_ONCE = 40, 32
_ROUNDS = 3  # a hollow that bends, or has a window, is closed in other slices once a part of it is filled


def fill_holes(vessel: VoxelSet, grid: Grid) -> None:
    """Fill cavities, tunnels one voxel wide, and hollows such as the lumen of a mask of the wall alone."""
    for _ in range(_ROUNDS):
        keys, radii = np.concatenate([_hollows(vessel, grid, axis) for axis in range(3)], axis=1)
        _fill_to_mouths(vessel, grid, keys.astype(np.intp), radii)
        if not (radii > max(grid.spacing)).any():  # pinholes hide no further hollow
            break
    halo = vessel.halo()
    codes = vessel.codes(halo)
    ringed = contact_euler(codes) < 1
    plugs = halo[ringed][neighbours_connect(codes[ringed])]
    vessel.add(plugs[within(vessel.points_of(plugs), grid.shape)])
    vessel.add(cavities(vessel))


def _fill_to_mouths(vessel: VoxelSet, grid: Grid, keys: np.ndarray, radii: np.ndarray) -> None:
    """Fill `keys` in hollows of `radii` in mm, and the craters that slices leave where they open aslant."""
    steps, depth = FACE_STEPS @ vessel.strides, 0.0
    keys, firsts = np.unique(keys, return_index=True)
    radii = radii[firsts]
    while len(keys):
        vessel.add(keys)
        depth += min(grid.spacing)
        keys, firsts = np.unique(keys[:, None] + steps, return_index=True)
        radii, indices = radii[firsts // len(steps)], vessel.points_of(keys)
        is_next = ~vessel.filled[keys] & (depth < radii) & vessel.spans(indices)
        is_next[is_next] = (
            _enclosure(vessel, grid, indices[is_next], _REACH_RADII * radii[is_next]) > _IN_MOUTH
        )
        keys, radii = keys[is_next], radii[is_next]


def _hollows(vessel: VoxelSet, grid: Grid, axis: int) -> np.ndarray:
    """Keys and radii (2, N) in the stacks of holes in slices across `axis` of which a third lies deep.

    A loop of vessels also leaves holes in slices, but it is open to both sides.
    """
    order = np.roll(np.arange(3), -axis)
    sliced = VoxelSet(vessel.points()[:, order]) if axis else vessel
    starts, stops, holes = holes_in_slices(sliced)
    lengths, back = stops - starts, np.argsort(order)
    sizes, longest = np.bincount(holes, lengths), np.flatnonzero(ranks_by(holes, -lengths) == 0)
    longest = longest[np.argsort(holes[longest])]
    middles = sliced.points_of((starts + stops)[longest] // 2)[:, back]
    radii = np.sqrt(sizes * grid.voxel_volume / grid.spacing[axis] / np.pi)
    is_deep = _enclosure(vessel, grid, middles, _REACH_RADII * radii) >= _ENCLOSED
    links = holes[touching_runs(starts, stops, [sliced.strides[0]], slack=0)]
    stacks = linked_groups(links, len(sizes))
    is_hollow = (3 * np.bincount(stacks, sizes * is_deep) >= np.bincount(stacks, sizes))[stacks][holes]
    indices = sliced.points_of(ranges(starts[is_hollow], lengths[is_hollow]))[:, back]
    return np.array([vessel.keys_of(indices), np.repeat(radii[holes[is_hollow]], lengths[is_hollow])])


def _enclosure(vessel: VoxelSet, grid: Grid, indices: np.ndarray, reaches: np.ndarray) -> np.ndarray:
    """For each of the `indices` (N, 3), the share of all directions that meet the mask within reach."""
    headings = _even_directions(_DIRECTIONS) @ np.linalg.inv(grid.affine[:3, :3]).T
    hits, keys = np.zeros(len(indices)), vessel.keys_of(indices)
    below, above = indices - vessel.origin, vessel.origin + vessel.box.shape - 1 - indices
    for heading in headings:
        step = 0.5 / float(np.linalg.norm(heading))  # in mm, for half a voxel
        counts = np.ceil(reaches / step).clip(1, 2 * sum(vessel.box.shape)).astype(np.intp)
        ray = np.rint(np.arange(1, counts.max(initial=0) + 1)[:, None] * step * heading).astype(np.intp)
        for along, room in zip(np.abs(ray.T), np.where(heading > 0, above, below).T, strict=True):
            counts = np.minimum(counts, np.searchsorted(along, room, "right"))  # no ray leaves the box
        offsets, going = ray @ vessel.strides, np.flatnonzero(counts)
        for start in range(0, counts.max(initial=0), _STEPS_AT_ONCE):
            met = vessel.filled.take(keys[going, None] + offsets[start : start + _STEPS_AT_ONCE], mode="clip")
            is_hit = met.any(axis=1) & (start + met.argmax(axis=1) < counts[going])
            hits[going[is_hit]] += 1
            going = going[~is_hit & (start + _STEPS_AT_ONCE < counts[going])]
    return hits / _DIRECTIONS


def _even_directions(count: int) -> np.ndarray:
    """Unit vectors (count, 3) on Fibonacci's spiral."""
    heights, turns = (2 * np.arange(count) + 1) / count - 1, np.pi * (3 - 5**0.5) * np.arange(count)
    widths = np.sqrt(1 - heights**2)
    return np.column_stack([widths * np.cos(turns), widths * np.sin(turns), heights])
