"""Telling vessels from the scalp and bone that they touch. Lengths are in finest voxel sides."""

import numpy as np

from vesselseg.classical.angiogram import TREE, Angiogram
from vesselseg.classical.dilation import local_maximum
from vesselseg.classical.gaussian import smooth
from vesselseg.geometry.pieces import SPECK, Pieces

_ENHANCED_HU = 150
_DENSE_HU = 600  # cortical bone, but also strongly enhanced blood
_TRUNK = 0.14  # the least tubularity of a thick vessel, whose wall is nearly flat
_BRIGHT_TUBE = 0.2  # a vessel has this share of the vesselness that its brightness allows
_NEIGHBOURHOOD = 1.3  # the Gaussian width over which thin tubes are judged
_CREASE = 0.2  # a ridge with this share of its voxels against a sheet is a fold in that sheet


def carve_tubes(mask: np.ndarray, scan: Angiogram, tissue: float) -> np.ndarray:
    """The vessels in a mask in which they are joined to sheets. `tissue` is the intensity around them."""
    inner = _thin_tubes(mask, scan, tissue) | _trunks(mask, scan)
    if not inner.any():
        return inner
    carved = mask & local_maximum(inner, scan.spacing, 1)
    parts = Pieces(carved)
    contact = parts.total(local_maximum(mask & ~carved, scan.spacing, 1)) / parts.sizes
    return parts.mask(parts.long_ones(contact < _CREASE, scan.spacing))


def _thin_tubes(mask: np.ndarray, scan: Angiogram, tissue: float) -> np.ndarray:
    """Where the mask is like a tube on average over a small neighbourhood."""
    voxels = np.flatnonzero(mask)
    vesselness, strength = (measure.take(voxels) for measure in scan.ridges)
    needed = np.maximum(np.float32(TREE) * strength, _BRIGHT_TUBE * scan.tube_strength(voxels, tissue))
    is_in_tube = np.zeros(mask.shape, bool)
    is_in_tube.put(voxels[_sum_around(voxels, vesselness - needed, scan) > 0], True)
    tubes = Pieces(is_in_tube)
    return tubes.mask(tubes.sizes >= SPECK)


def _sum_around(voxels: np.ndarray, values: np.ndarray, scan: Angiogram) -> np.ndarray:
    """At flat indices, the sum of their `values` under a Gaussian, on cells about two voxels wide."""
    steps = np.maximum(np.rint(2 / np.array(scan.spacing)), 1).astype(int)
    shape = (-(-np.array(scan.volume.shape) // steps)).tolist()
    points = np.unravel_index(voxels, scan.volume.shape)
    cells = np.ravel_multi_index([index // step for index, step in zip(points, steps, strict=True)], shape)
    sums = np.bincount(cells, values, np.prod(shape)).reshape(shape)
    return smooth(sums, _NEIGHBOURHOOD / (steps * scan.spacing)).take(cells)


def _trunks(mask: np.ndarray, scan: Angiogram) -> np.ndarray:
    """Vesselness fades towards the wall of a trunk, so what is thick is judged as a whole."""
    middles = ~local_maximum(~mask, scan.spacing, 3)
    if not middles.any():
        return middles
    thick = Pieces(local_maximum(middles, scan.spacing, 3))
    return thick.mask(scan.tubularity(thick) > _TRUNK)


def bone_mask(scan: Angiogram) -> np.ndarray:
    """What is dense in CT, with its blurred rim. Where blood itself gets that dense, tubes are spared."""
    dense = scan.volume > _DENSE_HU
    pieces = Pieces(dense)
    is_bone = pieces.sizes >= SPECK
    enhanced = (scan.volume > _ENHANCED_HU) & ~local_maximum(dense, scan.spacing, 3)
    blood = scan.volume.take(scan.cores(enhanced).voxels)
    if len(blood) < SPECK or np.quantile(blood, 0.9) > 0.8 * _DENSE_HU:
        is_bone &= scan.tubularity(pieces) < TREE
    return local_maximum(pieces.mask(is_bone), scan.spacing, 2)
