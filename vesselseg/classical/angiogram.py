"""A volume with bright vessels, and what Frangi's filter says of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vesselseg.classical.frangi import FULL, find_ridges
from vesselseg.classical.levels import choose_scales, contrast, noise_level, sample

_CLEAR_OF_NOISE = 2.5  # the least gamma, in standard deviations
_NOISE_RIDGES = 0.04  # at that gamma, a vesselness that no ridge of the noise reaches
_FAINTEST = 0.001  # the least vesselness that counts in a scan with no noise


@dataclass(frozen=True, eq=False)
class Angiogram:
    """A C-ordered volume to draft. Lengths are in finest voxel sides; `region` is None for all of it."""

    volume: np.ndarray
    spacing: Sequence[float]
    scales: Sequence[float] | None = None  # by default, chosen from the volume
    region: np.ndarray | None = None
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
    def vesselness(self) -> np.ndarray:
        """As uint16, up to `FULL`."""
        volume, spacing, inner = self.volume, list(self.spacing), [slice(None)] * 3
        if min(volume.shape) < 3:  # in so few slices a line has no cross-section: lay it between plain ones
            axis = int(np.argmin(volume.shape))
            pads = [(2, 2) if other == axis else (0, 0) for other in range(3)]
            volume = np.pad(volume, pads, constant_values=np.median(volume))
            spacing[axis], inner[axis] = np.inf, slice(2, -2)
        scales = self.scales or choose_scales(self.volume, self.spacing)
        floor = self.faintest / 2
        found = find_ridges(volume, spacing, scales, gamma=self._gamma, floor=floor, workers=self.workers)
        return np.ascontiguousarray(found[tuple(inner)])

    def confine(self, mask: np.ndarray) -> np.ndarray:
        return mask if self.region is None else mask & self.region
