"""Grey dilation by a box, in time that grows with the logarithm of its size."""

from collections.abc import Sequence

import numpy as np

_SLAB_VOXELS = 2**20


def local_maximum(volume: np.ndarray, spacing: Sequence[float], reach: float) -> np.ndarray:
    """The largest value in the box that goes `reach` either way from each voxel. It dilates a mask."""
    margins = [round(reach / side) for side in spacing]
    planes = max(_SLAB_VOXELS // volume[0].size, 4 * margins[0], 1)
    result = np.empty_like(volume)
    for start in range(0, len(volume), planes):
        part = result[start : start + planes]
        slab = volume[np.arange(start - margins[0], start + len(part) + margins[0]).clip(0, len(volume) - 1)]
        for axis, margin in enumerate(margins):
            if axis:
                slab = np.pad(slab, [(margin * (other == axis),) * 2 for other in range(3)], mode="edge")
            slab = _running_maximum(slab.swapaxes(0, axis), 2 * margin + 1).swapaxes(0, axis)
        part[:] = slab
    return result


def _running_maximum(values: np.ndarray, width: int) -> np.ndarray:
    """Over each `width` consecutive entries of the first axis, by doubling."""
    covered = 1
    while step := min(covered, width - covered):
        values, covered = np.maximum(values[step:], values[:-step]), covered + step
    return values
