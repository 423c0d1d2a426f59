"""A brain mask for head MRA, by morphology on a coarse grid. Arrays are (z, y, x) and lengths in mm."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import binary_fill_holes, distance_transform_edt

from vesselseg.classical.gaussian import smooth
from vesselseg.errors import InputError
from vesselseg.geometry.grid import Grid, Shape
from vesselseg.geometry.orientation import nearest_layout
from vesselseg.geometry.pieces import Pieces
from vesselseg.geometry.resampling import fill_from_slabs, linear_weights, resample_slabs, slabs_of
from vesselseg.io.modality import guess_modality
from vesselseg.io.scans import Scan

_ADULT_VIEW = 180  # in a narrower field of view, every length below shrinks in step
_VOXEL = 1.8
_SCALP = 6  # the least depth of the brain under the skin
_BRIDGE = 6  # half the width of the links from brain to eyes, face and neck
_CISTERN = 25  # hollows of this radius are closed, which takes in the circle of Willis
_SURFACE = 4  # the margin for vessels on the brain

_CURE = "Use --brain-mask synthstrip, give your own --mask, or use neither."


@dataclass(frozen=True)
class _Coarse:
    """A grid of about `_VOXEL` mm over a scan. `spacing` is scaled to an adult's head."""

    grid: Grid
    fine_shape: Shape
    shape: Shape
    spacing: np.ndarray

    @classmethod
    def over(cls, grid: Grid) -> _Coarse:
        layout = nearest_layout(grid.affine)
        fine_shape = layout.reorder(grid.shape)
        extent = np.multiply(fine_shape, layout.reorder(grid.spacing)).round(6)
        extent *= max(_ADULT_VIEW / extent.max(), 1)
        shape = np.minimum(np.ceil(extent / _VOXEL), fine_shape).astype(int)
        return cls(grid, fine_shape, tuple(shape.tolist()), extent / shape)

    def shrink(self, voxels: np.ndarray) -> np.ndarray:
        steps = np.divide(self.fine_shape, self.shape)
        return smooth(nearest_layout(self.grid.affine).apply(voxels), (0.4 * steps).tolist(), self.shape)

    def distance_to(self, mask: np.ndarray) -> np.ndarray:
        if not mask.any():
            return np.full(mask.shape, np.inf)
        return distance_transform_edt(~mask, self.spacing)

    def envelope(self, brain: np.ndarray) -> np.ndarray:
        """The brain with its hollows closed and a margin, on the scan's own grid."""
        pads = np.ceil(_CISTERN / self.spacing).astype(int) + 1
        # Where the scan cuts through the brain, the brain goes on.
        wide = self.distance_to(np.pad(brain, pads[:, None], mode="edge")) <= _CISTERN
        depth = self.distance_to(~binary_fill_holes(wide))[tuple(slice(pad, -pad) for pad in pads)]
        weights = [linear_weights(*sizes) for sizes in zip(self.shape, self.fine_shape, strict=True)]
        slabs = resample_slabs(slabs_of(np.minimum(depth, 2 * _CISTERN), 2**16), weights)
        mask = fill_from_slabs(
            np.empty(self.fine_shape, bool), (slab > _CISTERN - _SURFACE for slab in slabs)
        )
        return nearest_layout(self.grid.affine).undo(mask)


def with_surface_vessels(brain: np.ndarray, grid: Grid) -> np.ndarray:
    """Widen a tight brain mask over the vessels that run on it and in the cisterns at its base."""
    coarse = _Coarse.over(grid)
    inside = coarse.shrink(brain) > 0.5
    return brain | coarse.envelope(inside) if inside.any() else brain


def brain_mask(scan: Scan) -> np.ndarray:
    """The brain and the vessels on it, as booleans on the scan's grid. The skull must be dark, as in MR."""
    if guess_modality(scan.voxels) == "CT":
        raise InputError(f"The classical brain mask is for head MRA, but this scan is CT. {_CURE}")
    coarse = _Coarse.over(scan.grid)
    image = coarse.shrink(scan.voxels)
    air = np.quantile(image, 0.05)
    middle = np.median(image[tuple(slice(size // 3, size - size // 3) for size in image.shape)])
    head = _head(image > air + 0.3 * (middle - air))
    if head.mean() > 0.9 or not head.any():
        raise InputError(f"The classical brain mask needs a head with air around it, and found none. {_CURE}")

    depth = coarse.distance_to(~head)
    brain_level = np.median(image[depth >= 0.5 * depth.max()])
    tissue = (image > air + 0.55 * (brain_level - air)) & (depth > _SCALP)
    core = _largest(coarse.distance_to(~tissue) > _BRIDGE)
    if not core.any():
        raise InputError(f"The classical brain mask found no brain. {_CURE}")
    return coarse.envelope(tissue & (coarse.distance_to(core) <= _BRIDGE + _VOXEL))


def _head(bright: np.ndarray) -> np.ndarray:
    """What has tissue on both sides within its axial plane, so also the dark skull and the sinuses."""
    between = np.ones_like(bright)
    for axis in (1, 2):
        between &= np.maximum.accumulate(bright, axis)
        between &= np.flip(np.maximum.accumulate(np.flip(bright, axis), axis), axis)
    return _largest(between)


def _largest(mask: np.ndarray) -> np.ndarray:
    pieces = Pieces(mask)
    return pieces.mask(pieces.sizes == pieces.sizes.max(initial=0))
