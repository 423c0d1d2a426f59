"""The shape of a network and of its patches, from the spacing and size of the scans."""

from collections.abc import Sequence

import numpy as np

from vesselseg.planners.plan import Level

_WIDTHS = (32, 48, 96, 96, 96)
_FEWEST_PLANES = 4  # that an axis keeps when it is halved


def plan_levels(spacing: Sequence[float], shape: Sequence[int], depth: int) -> list[Level]:
    """Each level halves the axes that are long enough, but the first level leaves thick slices apart.

    The first level halves too, by packing blocks of voxels into channels. That loses nothing, and spares
    the full-size feature maps on which a usual U-Net spends most of its time.
    """
    step, size = np.array(spacing, float), np.array(shape, float)
    levels: list[Level] = []
    for width in _WIDTHS[:depth]:
        long_enough = size >= 2 * _FEWEST_PLANES
        finest = step[long_enough].min() if long_enough.any() else 0
        stride = np.where(long_enough & ((step < 2 * finest) | bool(levels)), 2, 1)
        size = size / stride
        kernel = np.where(size > 1, 3, 1)
        levels.append(Level(stride=stride.tolist(), kernel=kernel.tolist(), width=width))
    return levels


def plan_patch(
    spacing: Sequence[float], shape: Sequence[int], levels: Sequence[Level], voxels: int
) -> list[int]:
    """A patch of at most `voxels` that is near a cube in the patient, and no larger than the scans."""
    multiple = np.prod([level.stride for level in levels], axis=0)
    # The coarsest level needs two voxels along an axis, or it has nothing to compare or normalise.
    patch = np.where(np.array(shape) > 1, 2 * multiple, 1)
    while True:
        grown = patch + np.diag(multiple)
        fits = (grown.diagonal() <= shape) & (grown.prod(axis=1) <= voxels)
        if not fits.any():
            return patch.tolist()
        patch = grown[np.where(fits, patch * spacing, np.inf).argmin()]


def plan_transformer_levels(levels: Sequence[Level]) -> list[Level]:
    """For a UNETR beside a planned V-Net: its top levels at less width, then the grid of tokens."""
    top = list(levels[:3])
    widths = [*(16, 32)[: len(top) - 1], 96]
    return [level.model_copy(update={"width": width}) for level, width in zip(top, widths, strict=True)]
