"""Thin a mask to lines by peeling it from six sides in turn, visiting only its border voxels."""

from collections.abc import Callable, Sequence

import numpy as np

from vesselseg.analysis.topology import is_removable, is_simple, neighbours_connect
from vesselseg.analysis.voxels import CENTRE, FACE_STEPS, VoxelSet, distinct, positions_in

Rule = Callable[[np.ndarray], np.ndarray]  # from neighbourhood codes to which voxels may go

_EARLIER = np.uint32(2**CENTRE - 1)  # the neighbours that come before a voxel in C order
_LEE_SIDES = np.array([[0, -1, 0], [0, 1, 0], [0, 0, 1], [0, 0, -1], [1, 0, 0], [-1, 0, 0]])


class _Peeler:
    """A mask that is being thinned, with the voxels that lie open to each side."""

    def __init__(self, points: np.ndarray, sides: np.ndarray) -> None:
        self.voxels = VoxelSet(points)
        self.offsets = sides @ self.voxels.strides
        self.open = [self.voxels.exposed(side) for side in sides]

    def remaining(self) -> np.ndarray:
        return self.voxels.keys[self.voxels.filled[self.voxels.keys]]

    def border(self, side: int) -> np.ndarray:
        """The ascending keys of the voxels that lie open to a side."""
        self.open[side] = np.sort(self.open[side][self.voxels.filled[self.open[side]]])
        return self.open[side]

    def bare(self, removed: np.ndarray) -> bool:
        """Note the voxels that `removed` ones have laid open, and say if any went."""
        for side, offset in enumerate(self.offsets):
            bared = removed - offset
            self.open[side] = np.concatenate([self.open[side], bared[self.voxels.filled[bared]]])
        return len(removed) > 0

    def peel_evenly(self, side: int) -> bool:
        """Remove one layer. What is one voxel thick needs care, as it could be eaten from end to end."""
        keys = self.border(side)
        backed = self.voxels.filled[keys - self.offsets[side]]
        peeled = self.bare(remove_in_order(self.voxels, keys[backed], is_simple))
        peeled |= self.bare(remove_unbacked(self.voxels, keys[~backed]))
        return self.bare(remove_bumps(self.voxels, self.border(side))) or peeled

    def peel_like_lee(self, side: int) -> bool:
        return self.bare(remove_in_order(self.voxels, self.border(side), neighbours_connect))


def remove_unbacked(voxels: VoxelSet, keys: np.ndarray) -> np.ndarray:
    """Thin the slanted ribbons that no side can peel, in eight turns in which no two voxels touch."""
    for stride in voxels.strides:
        keys = keys[voxels.filled[keys + stride] == voxels.filled[keys - stride]]
    keys = keys[is_removable(voxels.codes(keys))]
    turns = voxels.points_of(keys) % 2 @ [4, 2, 1]
    for turn in distinct(turns):
        chosen = keys[turns == turn]
        voxels.filled[chosen[is_removable(voxels.codes(chosen))]] = False
    return keys[~voxels.filled[keys]]


def remove_bumps(voxels: VoxelSet, keys: np.ndarray) -> np.ndarray:
    """Remove the ends that sit right on something thicker than a line. Each would grow into a spur."""
    codes = voxels.codes(keys)
    is_end = np.bitwise_count(codes) == 1
    ends = keys[is_end]
    bases = ends + voxels.offsets[np.bitwise_count(codes[is_end] - 1)]
    bumps = ends[np.bitwise_count(voxels.codes(bases)) > 2]
    voxels.filled[bumps] = False
    return bumps


def remove_in_order(voxels: VoxelSet, keys: np.ndarray, recheck: Rule) -> np.ndarray:
    """Of the ascending `keys`, remove the removable ones as if one by one, each if `recheck` still agrees.

    All are taken out at once; then each is judged with its earlier neighbours as they now stand, and
    judged again whenever one of those changes. That settles on the result of the plain loop.
    """
    codes = voxels.codes(keys)
    removable = is_removable(codes)
    keys, later = keys[removable], codes[removable] & ~_EARLIER
    voxels.filled[keys] = False
    pending = np.arange(len(keys))
    while len(pending):
        judged = keys[pending]
        stays = ~recheck(voxels.codes(judged) & _EARLIER | later[pending])
        changed = judged[stays != voxels.filled[judged]]
        voxels.filled[judged] = stays
        pending = positions_in(keys, distinct(changed[:, None] + voxels.offsets[CENTRE + 1 :]))
    return keys[~voxels.filled[keys]]


def thin(points: np.ndarray, spacing: Sequence[float]) -> np.ndarray:
    """Centreline voxels (M, 3), in C order, of the mask with the voxels `points` (N, 3).

    Pieces, loops and cavities all stay. Every side is peeled at the same pace in physical units.
    """
    peeler = _Peeler(points, FACE_STEPS)
    layer = np.abs(FACE_STEPS) @ np.asarray(spacing, float)
    layer = np.round(layer / layer.min(), 3)  # rounding errors in a header do not change the order
    depth = layer / 2
    unsettled = np.ones(len(layer), bool)
    while unsettled.any():
        side = int(depth.argmin())
        depth[side] += layer[side]
        if unsettled[side] and peeler.peel_evenly(side):
            unsettled[:] = True
        else:
            unsettled[side] = False
    return peeler.voxels.points_of(peeler.remaining())


def thin_like_lee(points: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """The very voxels that scikit-image's `skeletonize` gives for a mask of `shape` (Lee et al. 1994).

    Published clDice scores rest on it. It can erase a tube of even width, so prefer `thin` otherwise.
    """
    sides = _LEE_SIDES[:4] if shape[0] == 1 else _LEE_SIDES
    peeler = _Peeler(points, sides)
    while sum(peeler.peel_like_lee(side) for side in range(len(sides))):
        pass
    return peeler.voxels.points_of(peeler.remaining())
