"""A volume with bright vessels, and what Frangi's filter says of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from vesselseg.classical.frangi import FULL, Ridges, find_ridges, strength_of
from vesselseg.classical.levels import choose_scales, contrast, noise_level, otsu, sample
from vesselseg.geometry.pieces import SPECK, Pieces

TREE = 0.25  # the least tubularity of vessels: trees have about 0.5, and shells 0.05

_CLEAR_OF_NOISE = 2.5  # the least gamma, in standard deviations
_NOISE_RIDGES = 0.04  # at that gamma, a vesselness that no ridge of the noise reaches
_FAINTEST = 0.001  # the least vesselness that counts in a scan with no noise
_CANDIDATES = 2**17  # voxels that are tried as cores
_CORE_TUBULARITY = 0.4  # of a single voxel
_FACE_MARGIN = 6  # a sheet that leaves the scan at a slant looks like a tube for about this far


class Cores(NamedTuple):
    voxels: np.ndarray  # a sample, as flat indices
    threshold: float  # on the vesselness of `Ridges`


@dataclass(frozen=True, eq=False)
class Angiogram:
    """A C-ordered volume to draft. Lengths are in finest voxel sides; `region` is None for all of it."""

    volume: np.ndarray
    spacing: Sequence[float]
    scales: Sequence[float] | None = None  # by default, chosen from the volume
    region: np.ndarray | None = None
    is_ct: bool = False
    workers: int | None = None

    @cached_property
    def _least_gamma(self) -> float:
        return _CLEAR_OF_NOISE * noise_level(self.volume)

    @cached_property
    def _gamma(self) -> float:
        """Frangi's rule, half the Hessian norm of the strongest tube, but well clear of the noise."""
        return max(contrast(sample(self.volume, self.region)) / 4, self._least_gamma) or 1.0

    @property
    def faintest(self) -> float:
        """The least vesselness that is not noise. It falls as a bright scalp raises gamma."""
        return FULL * max(_NOISE_RIDGES * (self._least_gamma / self._gamma) ** 2, _FAINTEST)

    @cached_property
    def ridges(self) -> Ridges:
        volume, spacing, inner = self.volume, list(self.spacing), [slice(None)] * 3
        if min(volume.shape) < 3:  # in so few slices a line has no cross-section: lay it between plain ones
            axis = int(np.argmin(volume.shape))
            pads = [(2, 2) if other == axis else (0, 0) for other in range(3)]
            volume = np.pad(volume, pads, constant_values=np.median(volume))
            spacing[axis], inner[axis] = np.inf, slice(2, -2)
        scales = self.scales or choose_scales(self.volume, self.spacing)
        floor = self.faintest / 2
        found = find_ridges(volume, spacing, scales, gamma=self._gamma, floor=floor, workers=self.workers)
        return Ridges(*(np.ascontiguousarray(measure[tuple(inner)]) for measure in found))

    def confine(self, mask: np.ndarray) -> np.ndarray:
        return mask if self.region is None else mask & self.region

    def tubularity(self, pieces: Pieces) -> np.ndarray:
        """How like a tube each piece is, whatever its brightness: its vesselness over its strength."""
        return pieces.total(self.ridges.vesselness) / (pieces.total(self.ridges.strength) + 1e-9)

    def tube_strength(self, voxels: np.ndarray, tissue: float) -> np.ndarray:
        """At flat indices, the strength of a tube that is as bright as the voxel and lies in `tissue`."""
        norms = (self.volume.take(voxels).astype(np.float32) - tissue) / (2 * self._gamma)
        return strength_of(norms * norms)

    def cores(self, among: np.ndarray | None) -> Cores:
        """The middles of clear vessels: of the voxels that lie in tubes, those over Otsu's threshold."""
        vesselness, strength = self.ridges
        answering = vesselness > int(self.faintest)
        if among is not None:
            answering &= among
        voxels = np.flatnonzero(answering)
        voxels = voxels[:: len(voxels) // _CANDIDATES + 1]
        is_in_tube = vesselness.take(voxels) > _CORE_TUBULARITY * strength.take(voxels)
        voxels = self._off_the_faces(voxels[is_in_tube])
        threshold = otsu(vesselness.take(voxels))
        return Cores(voxels[vesselness.take(voxels) > threshold], threshold)

    def _off_the_faces(self, voxels: np.ndarray) -> np.ndarray:
        """Those that keep a margin to the faces of the scan, unless the only vessels lie there."""
        shape = np.array(self.volume.shape)
        margin = np.minimum(_FACE_MARGIN / np.array(self.spacing), shape / 8).astype(int)
        points = np.stack(np.unravel_index(voxels, self.volume.shape), axis=1)
        is_inner = ((points >= margin) & (points < shape - margin)).all(axis=1)
        return voxels[is_inner] if np.count_nonzero(is_inner) >= SPECK else voxels
