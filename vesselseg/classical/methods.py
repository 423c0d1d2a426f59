"""Three ways to a vessel mask with no labels."""

from collections.abc import Callable

import numpy as np

from vesselseg.classical.angiogram import TREE, Angiogram, Cores
from vesselseg.classical.dilation import local_maximum
from vesselseg.classical.frangi import FULL
from vesselseg.classical.gaussian import smooth
from vesselseg.classical.levels import measure_levels, otsu, probes_near, sample
from vesselseg.classical.sheets import bone_mask, carve_tubes
from vesselseg.geometry.pieces import Pieces

_FLAT = FULL // 100  # vesselness that the plain filter's threshold leaves out of account
_TISSUE_REACH, _BED_REACH = 24, 3  # how far from the vessels these are probed, so not in far air
_SMOOTHING = 0.55  # of a noisy scan
# A wall lies at half the height of the vessel beside it, or higher once smoothing has widened that.
_WALL, _SMOOTHED_WALL = 0.5, 0.55
_FAINT_TREE = 0.4  # the tubularity that a piece needs if it holds no core


def otsu_mask(scan: Angiogram) -> np.ndarray:
    """One threshold on the intensities."""
    return scan.confine(scan.volume > otsu(sample(scan.volume, scan.region)))


def frangi_mask(scan: Angiogram) -> np.ndarray:
    """Vesselness over Otsu's threshold, and what joins that at over half of it."""
    vesselness = scan.ridges.vesselness
    threshold = max(otsu(sample(vesselness, scan.confine(vesselness > _FLAT))), scan.faintest)
    pieces = Pieces(scan.confine(vesselness > threshold / 2))
    return pieces.mask(pieces.reach(vesselness, threshold))


def combined_mask(scan: Angiogram) -> np.ndarray:
    """Vesselness says what is a vessel, and intensity where its wall lies, so trunks and forks are solid."""
    soft = ~bone_mask(scan) if scan.is_ct else None
    allowed = scan.region if soft is None else scan.confine(soft)
    cores = scan.cores(allowed)
    if not len(cores.voxels):
        return np.zeros(scan.volume.shape, bool)
    blood, tissue = _blood(scan, cores, soft)
    if allowed is not None:
        blood &= allowed
    if scan.is_ct:  # thin bone is as dense as blood, and touches vessels all over
        return carve_tubes(blood, scan, tissue)

    pieces = Pieces(blood)
    tubularity = scan.tubularity(pieces)
    is_clear = pieces.reach(scan.ridges.vesselness, cores.threshold)
    vessels = pieces.mask(pieces.long_ones(tubularity > np.where(is_clear, TREE, _FAINT_TREE), scan.spacing))
    shells = is_clear & (tubularity <= TREE)  # such as bright scalp, with any vessels that touch it
    return vessels | carve_tubes(pieces.mask(shells), scan, tissue) if shells.any() else vessels


METHODS: dict[str, Callable[[Angiogram], np.ndarray]] = {
    "combined": combined_mask,
    "frangi": frangi_mask,
    "otsu": otsu_mask,
}


def _blood(scan: Angiogram, cores: Cores, soft: np.ndarray | None) -> tuple[np.ndarray, float]:
    """Voxels that stand out from `soft` tissue, less the blur around vessels; and that tissue's level."""
    probes = [_plain_voxels(scan, cores, soft, reach) for reach in (_TISSUE_REACH, _BED_REACH)]
    volume, levels, wall = scan.volume, measure_levels(scan.volume, cores.voxels, *probes), _WALL
    if levels.noisy:
        volume = smooth(volume, [_SMOOTHING / side for side in scan.spacing])
        levels, wall = measure_levels(volume, cores.voxels, *probes), _SMOOTHED_WALL
    mask = volume > np.float32(levels.threshold)
    voxels = np.flatnonzero(mask)
    peaks = local_maximum(volume, scan.spacing, 1).take(voxels)
    mask.put(voxels[volume.take(voxels) <= np.float32(wall) * peaks + (1 - wall) * levels.bed], False)
    return mask, levels.tissue


def _plain_voxels(scan: Angiogram, cores: Cores, soft: np.ndarray | None, reach: float) -> np.ndarray:
    """A sample, as flat indices, of what lies within about `reach` of the cores and is no vessel or bone."""
    probes = probes_near(cores.voxels, scan.volume.shape, reach / np.array(scan.spacing))
    is_plain = scan.ridges.vesselness.take(probes) < cores.threshold / 5
    if soft is not None:
        is_plain &= soft.take(probes)
    return probes[is_plain] if is_plain.any() else probes
