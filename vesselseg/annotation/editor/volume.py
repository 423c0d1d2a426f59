"""The scan and mask that the editor's tools work on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vesselseg.analysis.graph.pruning import prune
from vesselseg.analysis.graph.structure import Graph
from vesselseg.analysis.graph.tracing import trace
from vesselseg.analysis.sparse.skeleton import inscribed_radii
from vesselseg.analysis.sparse.thinning import thin
from vesselseg.analysis.sparse.voxels import VoxelSet, unravelled, within

Point = tuple[int, int, int]

_SAMPLE = 5000
_SURROUNDINGS = 8  # voxels to each side of a vessel


@dataclass(frozen=True, eq=False)
class Volume:
    """C-ordered arrays of one shape. Tools change none of them: they give keys, which are flat indices.

    Attributes
    ----------
    scan : ndarray (z, y, x)
    mask : ndarray (z, y, x) of unsigned integers
        Class numbers, with 0 for background.
    spacing : tuple of 3 floats
        The voxel's size in mm.
    probability : ndarray (z, y, x) of uint8, optional
        A model's probability of any vessel, with 255 for certain.
    region : ndarray (z, y, x) of bool, optional
        Where vessels may be added.
    ignore : int, optional
        The class number that marks unlabelled voxels, and so no vessel.
    modality : str, optional
        Such as "CT". Without it, the scan's values decide.
    """

    scan: np.ndarray
    mask: np.ndarray
    spacing: tuple[float, ...]
    probability: np.ndarray | None = None
    region: np.ndarray | None = None
    ignore: int | None = None
    modality: str | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.mask.shape

    def keys_of(self, points: np.ndarray) -> np.ndarray:
        """The keys (M,) of those indices (N, 3) that lie in the scan."""
        return points[within(points, self.shape)] @ (self.shape[1] * self.shape[2], self.shape[2], 1)

    def points_of(self, keys: np.ndarray) -> np.ndarray:
        return unravelled(keys, self.shape).T

    def vessel_keys(self) -> np.ndarray:
        keys = np.flatnonzero(self.mask != 0)
        return keys if self.ignore is None else keys[self.mask.take(keys) != self.ignore]

    def allowed(self, keys: np.ndarray) -> np.ndarray:
        """Those of the keys that lie in the region."""
        return keys if self.region is None else keys[self.region.take(keys)]

    def free(self, keys: np.ndarray) -> np.ndarray:
        """Those of the keys at which a vessel may be added."""
        return self.allowed(keys[self.mask.take(keys) == 0])

    @cached_property
    def samples(self) -> tuple[np.ndarray, np.ndarray]:
        """Scan values in the vessels and around them, as the mask was when this was first asked for."""
        keys = self.vessel_keys()
        keys = keys[:: len(keys) // _SAMPLE + 1]
        steps = np.random.default_rng(0).integers(-_SURROUNDINGS, _SURROUNDINGS + 1, (len(keys), 3))
        around = self.keys_of(self.points_of(keys) + steps)
        return self.scan.take(keys), self.scan.take(around[self.mask.take(around) == 0])

    @cached_property
    def polarity(self) -> int:
        """1 if the vessels are brighter than their surroundings, and -1 if they are darker."""
        inside, around = self.samples
        return -1 if len(around) and np.median(inside) < np.median(around) else 1

    def centrelines(self, points: np.ndarray) -> Graph:
        """A quick graph of the voxels `points` (N, 3), in mm from the first voxel of the scan."""
        line = thin(points, self.spacing)
        radii = inscribed_radii(line, VoxelSet(points), self.shape, self.spacing)
        return prune(trace(line, radii, np.diag([*self.spacing, 1])), min(self.spacing), spur_ratio=0.3)
