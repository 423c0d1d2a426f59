"""Thin a mask to lines by peeling it from six sides in turn, visiting only its border voxels."""

from collections.abc import Callable, Sequence

import numpy as np

from vesselseg.analysis.sparse.arrays import distinct
from vesselseg.analysis.sparse.thinning_rules import is_final, is_removable, is_simple, neighbours_connect
from vesselseg.analysis.sparse.voxels import CENTRE, FACE_STEPS, VoxelSet

Rule = Callable[[np.ndarray], np.ndarray]  # from neighbourhood codes to which voxels may go

_EARLIER = np.uint32(2**CENTRE - 1)  # the neighbours that come before a voxel in C order
_LEE_SIDES = np.array([[0, -1, 0], [0, 1, 0], [0, 0, 1], [0, 0, -1], [1, 0, 0], [-1, 0, 0]])
_FINAL = 2  # marks a filled voxel that is part of a finished line, and so needs no further look


class _Peeler:
    """A mask that is being thinned, with the voxels that lie open to each side."""

    def __init__(self, points: np.ndarray, sides: np.ndarray) -> None:
        self.voxels = VoxelSet(points)
        self.offsets = sides @ self.voxels.strides
        self.open = [self.voxels.keys.compress(self.voxels.is_exposed(side)) for side in sides]
        self.state = self.voxels.filled.view(np.uint8)  # by key: 0 is empty, 1 filled, or `_FINAL`

    def remaining(self) -> np.ndarray:
        return self.voxels.points_of(self.voxels.keys[self.state[self.voxels.keys] > 0])

    def undecided(self, keys: np.ndarray) -> np.ndarray:
        return keys.compress(self.state.take(keys) == 1)

    def border(self, side: int) -> np.ndarray:
        """The ascending keys of the voxels that lie open to a side and may still go."""
        self.open[side] = np.sort(self.undecided(self.open[side]))
        return self.open[side]

    def look_at(self, keys: np.ndarray) -> np.ndarray:
        """The voxels' neighbourhood codes. Those that can never go are marked on the way."""
        codes = self.voxels.codes(keys)
        self.state[keys.compress(is_final(codes))] = _FINAL
        return codes

    def bare(self, removed: np.ndarray) -> bool:
        """Note the voxels that `removed` ones have laid open, and say if any went."""
        for side, offset in enumerate(self.offsets if len(removed) else ()):
            self.open[side] = np.concatenate([self.open[side], self.undecided(removed - offset)])
        return len(removed) > 0

    def peel_evenly(self, side: int) -> bool:
        """Remove one layer. What is one voxel thick needs care, as it could be eaten from end to end."""
        keys = self.border(side)
        backed = self.state.take(keys - self.offsets[side]) > 0
        removed = self.remove_in_order(keys.compress(backed), is_simple)
        peeled = self.bare(np.concatenate([removed, self.remove_unbacked(keys.compress(~backed))]))
        return self.bare(self.remove_bumps(self.border(side))) or peeled

    def peel_like_lee(self, side: int) -> bool:
        return self.bare(self.remove_in_order(self.border(side), neighbours_connect))

    def remove_unbacked(self, keys: np.ndarray) -> np.ndarray:
        """Thin the slanted ribbons that no side can peel, in eight turns in which no two voxels touch."""
        for stride in self.voxels.strides:
            keys = keys.compress((self.state.take(keys + stride) > 0) == (self.state.take(keys - stride) > 0))
        keys = keys[is_removable(self.voxels.codes(keys))]
        turns = self.voxels.points_of(keys) % 2 @ [4, 2, 1]
        for turn in distinct(turns):
            chosen = keys[turns == turn]
            self.state[chosen[is_removable(self.voxels.codes(chosen))]] = 0
        return keys[self.state[keys] == 0]

    def remove_bumps(self, keys: np.ndarray) -> np.ndarray:
        """Remove the ends that sit right on something thicker than a line. Each would grow into a spur."""
        codes = self.look_at(keys)
        is_end = np.bitwise_count(codes) == 1
        ends = keys[is_end]
        bases = ends + self.voxels.offsets[np.bitwise_count(codes[is_end] - 1)]
        is_bump = np.bitwise_count(self.voxels.codes(bases)) > 2
        self.state[ends] = np.where(is_bump, 0, _FINAL)
        return ends[is_bump]

    def remove_in_order(self, keys: np.ndarray, recheck: Rule) -> np.ndarray:
        """Of the ascending `keys`, remove the removable ones as if one by one, each if `recheck` agrees.

        All are taken out at once; then each is judged with its earlier neighbours as they now stand, and
        judged again whenever one of those changes. That settles on the result of the plain loop.
        """
        codes = self.look_at(keys)
        removable = is_removable(codes)
        keys, later = keys.compress(removable), codes.compress(removable) & ~_EARLIER
        self.state[keys] = 0
        pending = np.arange(len(keys))
        while len(pending):
            judged = keys[pending]
            stays = ~recheck(self.voxels.codes(judged, bits=16) & _EARLIER | later[pending])
            changed = judged[stays != self.state.take(judged)]
            self.state[judged] = stays
            pending = _positions_in(keys, distinct(changed[:, None] + self.voxels.offsets[CENTRE + 1 :]))
        return keys.compress(self.state.take(keys) == 0)


def _positions_in(ordered: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Where in the ascending array `ordered` those `keys` stand that it holds."""
    positions = np.searchsorted(ordered, keys)
    return positions[ordered.take(positions, mode="clip") == keys]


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
    return peeler.remaining()


def removable(points: np.ndarray, is_unwanted: np.ndarray) -> np.ndarray:
    """Which of the unwanted voxels of a mask `points` (N, 3) can go with no change to its topology."""
    peeler = _Peeler(points, FACE_STEPS[:0])
    keys = peeler.voxels.keys_of(points)
    unwanted = np.sort(keys[is_unwanted])
    while len(peeler.remove_in_order(peeler.undecided(unwanted), is_simple)):
        pass
    return peeler.state[keys] == 0


def thin_like_lee(points: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """The very voxels that scikit-image's `skeletonize` gives for a mask of `shape` (Lee et al. 1994).

    Published clDice scores rest on it. It can erase a tube of even width, so prefer `thin` otherwise.
    """
    sides = _LEE_SIDES[:4] if shape[0] == 1 else _LEE_SIDES
    peeler = _Peeler(points, sides)
    while sum(peeler.peel_like_lee(side) for side in range(len(sides))):
        pass
    return peeler.remaining()
