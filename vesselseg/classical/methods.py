"""Three ways to a vessel mask with no labels. Volumes are C-ordered, with bright vessels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vesselseg.classical.frangi import frangi
from vesselseg.classical.gaussian import smooth
from vesselseg.classical.levels import Levels, choose_gamma, measure_levels, otsu, sample
from vesselseg.classical.pieces import Pieces, local_maximum

_FLAT = 0.01  # vesselness that counts as none
_NOISE = 0.04  # vesselness that no ridge of the noise reaches
_EDGE = 0.45  # a wall lies near half the height of the vessel beside it
_SPECK = 30  # voxels
_ENHANCED_HU = 150
_DENSE_HU = 600  # cortical bone, but also strongly enhanced blood

# Tubularity: a piece's vesselness over that of perfect tubes as bright. Trees have about 0.3, shells 0.04.
_SHELL, _TRUNK, _TUBE = 0.08, 0.14, 0.2
_CREASE = 0.2  # a ridge with this share of its voxels against a sheet is a fold in that sheet


@dataclass(frozen=True, eq=False)
class Angiogram:
    """A volume to draft. `spacing` and `scales` are in finest voxel sides; `region` is None for all of it."""

    volume: np.ndarray
    spacing: Sequence[float]
    scales: Sequence[float]
    region: np.ndarray | None = None
    is_ct: bool = False
    workers: int | None = None

    @cached_property
    def gamma(self) -> float:
        return choose_gamma(self.volume, self.region)

    @cached_property
    def vesselness(self) -> np.ndarray:
        volume, spacing, inner = self.volume, list(self.spacing), [slice(None)] * 3
        if min(volume.shape) < 3:  # in so few slices a line has no cross-section: lay it between plain ones
            axis = int(np.argmin(volume.shape))
            pads = [(2, 2) if other == axis else (0, 0) for other in range(3)]
            volume = np.pad(volume, pads, constant_values=np.median(volume))
            spacing[axis], inner[axis] = np.inf, slice(2, -2)
        return frangi(volume, spacing, self.scales, gamma=self.gamma, workers=self.workers)[tuple(inner)]

    def confine(self, mask: np.ndarray) -> np.ndarray:
        return mask if self.region is None else mask & self.region

    def perfect_vesselness(self, intensities: np.ndarray, tissue: float) -> np.ndarray:
        """The most that Frangi's formula gives to tubes of these intensities."""
        norms = (intensities.astype(np.float32) - tissue) / (2 * self.gamma)
        return -np.expm1(-0.5 * norms**2)

    def tubularity(self, pieces: Pieces, tissue: float) -> np.ndarray:
        """For each piece, how like a tube it is, whatever its brightness above `tissue`."""
        perfect = self.perfect_vesselness(pieces.values(self.volume), tissue)
        return pieces.total(pieces.values(self.vesselness)) / (pieces.total(perfect) + 1e-9)


def otsu_mask(scan: Angiogram) -> np.ndarray:
    """One threshold on the intensities."""
    return scan.confine(scan.volume > otsu(sample(scan.volume, scan.region)))


def frangi_mask(scan: Angiogram) -> np.ndarray:
    """Vesselness over Otsu's threshold, and what joins that at over half of it."""
    threshold = _core_threshold(scan.vesselness, scan.region)
    pieces = Pieces(scan.confine(scan.vesselness > threshold / 2))
    return pieces.mask(pieces.total(pieces.values(scan.vesselness) > threshold) > 0)


def combined_mask(scan: Angiogram) -> np.ndarray:
    """Vesselness says what is a vessel, and intensity where its wall lies, so trunks and forks are solid."""
    soft = ~_bone(scan) if scan.is_ct else np.ones(scan.volume.shape, bool)
    allowed = scan.confine(soft)
    threshold = _core_threshold(scan.vesselness, allowed)
    cores, plain = allowed & (scan.vesselness > threshold), soft & (scan.vesselness < threshold / 5)
    if not cores.any():
        return cores
    volume, levels = scan.volume, measure_levels(scan.volume, scan.spacing, cores, plain)
    if levels.noisy:
        volume = smooth(volume, [0.7 / side for side in scan.spacing])
        levels = measure_levels(volume, scan.spacing, cores, plain)

    blood = _blood(volume, scan.spacing, levels) & allowed
    if scan.is_ct:  # thin bone is as dense as blood, and touches vessels all over
        return _carve_tubes(blood, scan, levels.tissue)
    pieces = Pieces(blood)
    tubularity = scan.tubularity(pieces, levels.tissue)
    seeded = pieces.total(pieces.values(cores)) > 0
    least = _TRUNK if levels.noisy else _SHELL  # noise gives a shell ridges
    vessels = pieces.mask((tubularity > np.where(seeded, least, _TUBE)) & _are_long(pieces, scan))
    shells = seeded & (tubularity <= least)  # such as bright scalp, with any vessels that touch it
    return vessels | _carve_tubes(pieces.mask(shells), scan, levels.tissue) if shells.any() else vessels


METHODS: dict[str, Callable[[Angiogram], np.ndarray]] = {
    "combined": combined_mask,
    "frangi": frangi_mask,
    "otsu": otsu_mask,
}


def _core_threshold(vesselness: np.ndarray, among: np.ndarray | None) -> float:
    """Otsu's threshold over the voxels that answer at all: above it lie the cores of clear vessels."""
    answering = vesselness > _FLAT
    return max(otsu(sample(vesselness, answering if among is None else answering & among)), _NOISE)


def _blood(volume: np.ndarray, spacing: Sequence[float], levels: Levels) -> np.ndarray:
    """Voxels over the threshold, less the blur around vessels far brighter than that."""
    mask = volume > levels.threshold
    peaks = local_maximum(volume, spacing, 1)[mask]
    mask[mask] = volume[mask] > np.float32(_EDGE) * peaks + (1 - _EDGE) * levels.tissue
    return mask


def _are_long(pieces: Pieces, scan: Angiogram) -> np.ndarray:
    return (pieces.sizes >= _SPECK) & ~pieces.are_round(scan.spacing)


def _carve_tubes(mask: np.ndarray, scan: Angiogram, tissue: float) -> np.ndarray:
    """The vessels in a mask in which they are joined to sheets."""
    merit = np.zeros(mask.shape, np.float32)
    merit[mask] = scan.vesselness[mask] - _TUBE * scan.perfect_vesselness(scan.volume[mask], tissue)
    tubes = Pieces(mask & (smooth(merit, [1.5 / side for side in scan.spacing]) > 0))
    del merit
    # Vesselness fades towards the wall of a trunk, so what is thick is judged as a whole.
    trunks = Pieces(local_maximum(~local_maximum(~mask, scan.spacing, 3), scan.spacing, 3))
    inner = tubes.mask(tubes.sizes >= _SPECK) | trunks.mask(scan.tubularity(trunks, tissue) > _TRUNK)
    carved = mask & local_maximum(inner, scan.spacing, 1)
    parts = Pieces(carved)
    contact = parts.total(parts.values(local_maximum(mask & ~carved, scan.spacing, 1))) / parts.sizes
    return parts.mask((contact < _CREASE) & _are_long(parts, scan))


def _bone(scan: Angiogram) -> np.ndarray:
    """What is dense in CT, with its blurred rim. Where blood itself gets that dense, tubes are spared."""
    dense = scan.volume > _DENSE_HU
    pieces = Pieces(dense)
    is_bone = pieces.sizes >= _SPECK
    enhanced = (scan.volume > _ENHANCED_HU) & ~local_maximum(dense, scan.spacing, 3)
    blood = scan.volume[enhanced & (scan.vesselness > _core_threshold(scan.vesselness, enhanced))]
    if len(blood) < _SPECK or np.quantile(blood, 0.9) > 0.8 * _DENSE_HU:
        is_bone &= scan.tubularity(pieces, tissue=0) < _TUBE
    return local_maximum(pieces.mask(is_bone), scan.spacing, 2)
