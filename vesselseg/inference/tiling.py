"""Where the windows of the predictor lie, and how much each voxel of them counts.

Weights are a product over the axes and sum to 1 along each, so no weight volume is needed.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from math import ceil, prod

import numpy as np

from vesselseg.geometry.grid import round_up


@dataclass(frozen=True)
class Window:
    """Along one axis: the network reads `read`; its output counts over `kept`, by `weights` or wholly."""

    read: slice
    kept: slice
    weights: np.ndarray | None = None

    @property
    def inner(self) -> slice:
        """`kept`, counted from the start of `read`."""
        return slice(self.kept.start - self.read.start, self.kept.stop - self.read.start)


def _halo_axis(size: int, count: int, reach: int, multiple: int) -> list[Window]:
    halo = round_up(reach, multiple)
    step = round_up(ceil(size / count), multiple)
    return [
        Window(
            slice(max(start - halo, 0), min(start + step + halo, round_up(size, multiple))),
            slice(start, min(start + step, size)),
        )
        for start in range(0, size, step)
    ]


def halo_windows(
    shape: Sequence[int], reach: Sequence[int], multiple: Sequence[int], *, voxels: int, planes: int
) -> list[list[Window]]:
    """Per axis, windows that give exactly the output of the whole volume, for the least work.

    A tile holds at most `voxels` and keeps at most `planes` along z, as far as its halo allows.
    """
    choices = []
    for size, axis_reach, axis_multiple in zip(shape, reach, multiple, strict=True):
        most = ceil(size / max(axis_reach, axis_multiple, 16))
        counts = sorted({round(count) for count in np.geomspace(1, most, 16)})
        choices.append([_halo_axis(size, count, axis_reach, axis_multiple) for count in counts])
    choices[0] = [axis for axis in choices[0] if axis[0].kept.stop <= planes] or choices[0][-1:]
    lengths = [
        [[window.read.stop - window.read.start for window in axis] for axis in axes] for axes in choices
    ]
    sizes = [[(max(axis), sum(axis), index) for index, axis in enumerate(axes)] for axes in lengths]

    def excess_then_work(axes: Sequence[tuple[int, int, int]]) -> tuple[int, int]:
        return max(prod(axis[0] for axis in axes), voxels), prod(axis[1] for axis in axes)

    best = min(product(*sizes), key=excess_then_work)
    return [axes[index] for axes, (_, _, index) in zip(choices, best, strict=True)]


def _gaussian_axis(size: int, patch: int) -> list[Window]:
    if size <= patch:
        before = (patch - size) // 2
        return [Window(slice(-before, patch - before), slice(0, size))]
    starts = np.linspace(0, size - patch, ceil((size - patch) / (patch / 2)) + 1).round().astype(int)
    bell = np.exp(-0.5 * ((np.arange(patch) - patch // 2) / (patch / 8)) ** 2)
    spans = [slice(start, start + patch) for start in starts.tolist()]
    total = np.zeros(size)
    for span in spans:
        total[span] += bell
    return [Window(span, span, (bell / total[span]).astype(np.float32)) for span in spans]


def gaussian_windows(shape: Sequence[int], patch: Sequence[int]) -> list[list[Window]]:
    """Per axis, windows of the training patch that overlap by half and fade out, placed as nnU-Net's are."""
    return [_gaussian_axis(size, length) for size, length in zip(shape, patch, strict=True)]
