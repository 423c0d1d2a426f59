"""The built-in network over a scan, at its own scale and at coarser ones for thick vessels."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy import ndimage

from vesselseg.geometry.grid import Shape
from vesselseg.geometry.resampling import (
    area_weights,
    fill_from_slabs,
    linear_weights,
    resample_slabs,
    slabs_of,
)
from vesselseg.inference.loading import load_model
from vesselseg.inference.predictor import Predictor
from vesselseg.io.model_paths import BUILT_IN_MODEL

SURE_RADIUS = 6  # voxels. The network has seen vessels of up to 16, but knows the thickest less well.
_FEWEST_VOXELS = 24  # across a copy of the scan that still shows the shape of things
_NO_VESSEL = -8.0


@cache
def built_in_predictor(device: str) -> Predictor:
    return load_model(BUILT_IN_MODEL, device=device).predictor


def _resized(volume: np.ndarray, shape: Shape) -> np.ndarray:
    sizes = zip(volume.shape, shape, strict=True)
    weights = [(area_weights if new < old else linear_weights)(old, new) for old, new in sizes]
    return fill_from_slabs(np.empty(shape, np.float16), resample_slabs(slabs_of(volume), weights))


def _thick_only(logits: np.ndarray) -> np.ndarray:
    """What is thin at this scale is left to the next finer one, which places its walls better."""
    thick = ndimage.minimum_filter(logits > 0, 3)
    return np.where(ndimage.maximum_filter(thick, 7), logits, np.float16(_NO_VESSEL))


def vessel_logits(
    volume: np.ndarray, voxel: Sequence[float], coarsest: float, predictor: Predictor
) -> np.ndarray:
    """Float16 logits for a normalised volume (Z, Y, X). `voxel` and `coarsest` are in its finest sides."""
    logits = np.empty(volume.shape, np.float16)
    fill_from_slabs(logits[None], predictor.logits(volume[None]))
    side = 2 * min(voxel)
    extent = np.multiply(volume.shape, voxel)
    shape = np.minimum(np.ceil(extent / side).astype(int), volume.shape)
    if side > 1.5 * coarsest or np.median(extent) < _FEWEST_VOXELS * side:
        return logits
    smaller = _resized(volume, tuple(shape))
    coarse = vessel_logits(smaller, np.maximum(voxel, side).tolist(), coarsest, predictor)
    return np.maximum(logits, _resized(_thick_only(coarse), volume.shape), out=logits)
