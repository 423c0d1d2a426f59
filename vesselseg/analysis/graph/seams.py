"""Open a gap between vessels of different classes that only touch, such as an artery and its vein."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from vesselseg.analysis.graph.contacts import only_touch
from vesselseg.analysis.sparse.arrays import distinct
from vesselseg.analysis.sparse.thinning import removable
from vesselseg.analysis.sparse.voxels import CENTRE, VoxelSet
from vesselseg.io.scans import Scan


@dataclass(frozen=True, eq=False)
class Seams:
    """The voxels `indices` (N, 3) in which vessels only touch, and their `classes` (N,).

    `groups` has a number for each class number, which differs between any two classes that touch.
    """

    indices: np.ndarray
    classes: np.ndarray
    groups: np.ndarray

    def lumens(self, vessel: VoxelSet, classes: np.ndarray) -> Iterator[tuple[np.ndarray, VoxelSet]]:
        """For each group, which of the `classes` (M,) are in it, and `vessel` with its side of the seams."""
        if not len(self.indices):
            yield np.ones(len(classes), bool), vessel
            return
        points = vessel.points()
        shared = points[~VoxelSet(self.indices).holds(points)]
        for group in distinct(self.groups[classes]):
            own = self.indices[self.groups[self.classes] == group]
            yield self.groups[classes] == group, VoxelSet(np.concatenate([shared, own]))


def open_seams(mask: Scan, indices: np.ndarray) -> tuple[VoxelSet, Seams]:
    """The voxels `indices` (N, 3) of a label map, less a layer on each side where two vessels only touch.

    No class breaks or gains a hole by that.
    """
    vessel, classes = VoxelSet(indices), mask.voxels[tuple(indices.T)]
    unchanged = vessel, Seams(indices[:0], classes[:0], classes[:0])
    if (classes == classes[:1]).all():
        return unchanged
    indices = vessel.points()
    classes = mask.voxels[tuple(indices.T)].astype(np.intp)
    contacts = _contacts(vessel, classes)
    if not len(contacts):
        return unchanged
    groups = _groups(classes[contacts], classes.max() + 1)
    is_apart, patches = only_touch(vessel, classes, groups[classes], contacts, mask.grid)
    if not is_apart.any():
        return unchanged

    is_seam = np.zeros(len(indices), bool)
    is_seam[contacts[is_apart]] = True
    survives = np.isin(patches, patches[~is_apart & ~is_seam[contacts].any(axis=1)])
    is_seam[contacts[~is_apart & ~survives]] = False  # no junction is lost to a seam that passes by
    stays = np.ones(len(indices), bool)
    for group in distinct(groups[classes[is_seam]]):
        members = groups[classes] == group
        stays[members] = ~removable(indices[members], is_seam[members])
    return VoxelSet(indices[stays]), Seams(indices[is_seam], classes[is_seam], groups)


def _contacts(vessel: VoxelSet, classes: np.ndarray) -> np.ndarray:
    """The pairs (M, 2) of neighbouring voxels that differ in class, the lower class first."""
    class_at = np.zeros(vessel.filled.size, np.min_scalar_type(classes.max()))
    class_at[vessel.keys] = classes
    pairs = []
    for offset in vessel.offsets[CENTRE + 1 :]:
        others = class_at.take(vessel.keys + offset)
        firsts = np.flatnonzero((others != classes) & (others > 0))
        pairs.append(np.column_stack([firsts, np.searchsorted(vessel.keys, vessel.keys[firsts] + offset)]))
    found = np.concatenate(pairs)
    return np.take_along_axis(found, classes[found].argsort(axis=1), axis=1)


def _groups(touching: np.ndarray, count: int) -> np.ndarray:
    """A greedy colouring of `count` classes, so that many are traced at once. Pairs (M, 2) ascend."""
    highs, lows = np.divmod(distinct(touching[:, 1] * count + touching[:, 0]), count)
    groups = np.zeros(count, np.intp)
    for high in distinct(highs):
        taken = groups[lows[highs == high]]
        groups[high] = np.bincount(taken, minlength=taken.max() + 2).argmin()
    return groups
