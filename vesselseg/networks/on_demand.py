"""Feature maps that are computed only where they are asked for. Vessels fill little of most scans.

The features of n points travel as a volume (1, channels, n, 1, 1), which every per-voxel layer takes.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vesselseg.geometry.grid import round_up

Features = Callable[[np.ndarray], Tensor]  # from points of any shape to their features (..., channels)

_POINTS_AT_ONCE = 2048  # their neighbourhoods then stay in a CPU's cache
_UNKNOWN = -1


@dataclass(frozen=True)
class Lattice:
    """The grid of a feature map. A point is a flat index into it, with a `margin` on every side."""

    shape: tuple[int, ...]
    margin: int = 1

    @property
    def padded_shape(self) -> tuple[int, ...]:
        return tuple(size + 2 * self.margin for size in self.shape)

    def points(self, mask: np.ndarray) -> np.ndarray:
        return np.flatnonzero(np.pad(mask, self.margin))

    def indices(self, points: np.ndarray) -> np.ndarray:
        """(3, points), along z, y and x of the grid without its margin."""
        return np.array(np.unravel_index(points, self.padded_shape)) - self.margin

    def picked(self, volume: Tensor, points: np.ndarray) -> Tensor:
        """The features of a volume (1, channels, Z, Y, X) at some points."""
        return taken(as_rows(volume), np.ravel_multi_index(tuple(self.indices(points)), self.shape))

    def around(self, points: np.ndarray, kernel: Sequence[int]) -> np.ndarray:
        """Per point, the points under a kernel."""
        _, height, width = self.padded_shape
        steps = np.array(list(product(*(range(-(size // 2), size // 2 + 1) for size in kernel))))
        return points[:, None] + steps @ (height * width, width, 1)


def as_volume(rows: Tensor) -> Tensor:
    return rows[None, :, None, None].movedim(-1, 1)


def as_rows(volume: Tensor) -> Tensor:
    return volume.movedim(1, -1).flatten(0, 3)


def taken(rows: Tensor, numbers: np.ndarray) -> Tensor:
    return rows.index_select(0, torch.from_numpy(numbers.ravel())).view(*numbers.shape, -1)


def _evened(points: np.ndarray) -> np.ndarray:
    """With some repeated, to one of few lengths: the CPU's kernels are compiled anew for every shape."""
    return np.resize(points, round_up(len(points), 256))


def _in_chunks(compute: Features, points: np.ndarray) -> Iterator[tuple[np.ndarray, Tensor]]:
    for start in range(0, len(points), _POINTS_AT_ONCE):
        chunk = points[start : start + _POINTS_AT_ONCE]
        yield chunk, compute(_evened(chunk))[: len(chunk)]


def remembered(lattice: Lattice, compute: Features, *, zero_margin: bool = True) -> Features:
    """Computes each point once. With `zero_margin` the margin reads as 0, as in a padded convolution."""
    row_of = np.pad(
        np.full(lattice.shape, _UNKNOWN, np.int32),
        lattice.margin,
        constant_values=_UNKNOWN * (not zero_margin),
    ).ravel()
    rows, used = torch.empty(0), 1

    def features(points: np.ndarray) -> Tensor:
        nonlocal rows, used
        new = np.unique(points[row_of.take(points) == _UNKNOWN], return_counts=True)[0]
        for chunk, made in _in_chunks(compute, new):
            if not len(rows):  # the system gives memory only to the rows that are written
                rows = made.new_empty(len(row_of) + 1, made.shape[1])
                rows[0] = 0
            rows[used : used + len(chunk)], row_of[chunk] = made, np.arange(used, used + len(chunk))
            used += len(chunk)
        return taken(rows, row_of.take(points))

    return features


def convolved(lattice: Lattice, source: Features, weight: Tensor, bias: Tensor | None) -> Features:
    """A convolution with the kernel `weight` (outputs, inputs, z, y, x)."""
    matrix = weight.movedim(1, -1).flatten(1).contiguous()
    return lambda points: F.linear(source(lattice.around(points, weight.shape[2:])).flatten(1), matrix, bias)


def transposed(lattice: Lattice, source: Features, weight: Tensor, bias: Tensor | None) -> Features:
    """A transposed convolution onto `lattice`, whose kernel (inputs, outputs, z, y, x) is its stride."""
    matrix, stride = weight.movedim(1, -1).flatten(1).T.contiguous(), np.array(weight.shape[2:])
    below = Lattice(tuple(lattice.shape // stride))
    biases = None if bias is None else bias.repeat(int(stride.prod()))

    def features(points: np.ndarray) -> Tensor:
        parents, offsets = np.divmod(lattice.indices(points), stride[:, None])
        distinct, parent = np.unique(
            np.ravel_multi_index(parents + below.margin, below.padded_shape), return_inverse=True
        )
        children = F.linear(source(_evened(distinct)), matrix, biases).view(-1, weight.shape[1])
        return taken(children, np.ravel_multi_index((parent, *offsets), (len(distinct), *stride)))

    return features


def added(first: Features, second: Features) -> Features:
    return lambda points: first(points) + second(points)


def packed_kernel(weight: Tensor) -> Tensor:
    """A kernel of 5³ or 9³ voxels, as one for volumes that are packed in blocks of 2³."""
    outputs, inputs, width = weight.shape[:3]
    shifted = [F.pad(weight, (x, 1 - x, y, 1 - y, z, 1 - z)) for z, y, x in product((0, 1), repeat=3)]
    blocks = torch.stack(shifted).reshape(8 * outputs, inputs, *[(width + 1) // 2, 2] * 3)
    return blocks.permute(0, 3, 5, 7, 1, 2, 4, 6).flatten(1, 4)


@dataclass(frozen=True)
class SparseLogits:
    """A network's logits for one scan. `at(points)` gives their blocks' (points, classes, z, y, x)."""

    lattice: Lattice
    block: Sequence[int]  # the voxels that a point stands for
    classes: int
    at: Callable[[np.ndarray], Tensor]

    def grown_from(self, seeds: np.ndarray, *, least: float, fill: float, most_share: float) -> Tensor | None:
        """Logits (classes, Z, Y, X), computed at the `seeds` and on from there as long as they pass `least`.

        So a vessel that touches a seed comes out whole. All else is `fill`. None, if that would take more
        than `most_share` of the grid.
        """
        lattice = self.lattice
        unvisited = np.pad(np.ones(lattice.shape, bool), lattice.margin).ravel()
        points, found, allowance = lattice.points(seeds), [], most_share * prod(lattice.shape)
        while len(points):
            if (allowance := allowance - len(points)) < 0:
                return None
            unvisited[points] = False
            logits = torch.cat([made for _, made in _in_chunks(self.at, points)])
            found.append((points, logits))
            # A logit that is not a number counts as well, and so reaches the caller's check.
            beside = lattice.around(points[~(logits.flatten(1).amax(1) <= least).numpy()], (3, 3, 3))
            points = np.unique(beside[unvisited[beside]], return_counts=True)[0]
        sizes = [size for pair in zip(lattice.shape, self.block, strict=True) for size in pair]
        whole = torch.full((self.classes, *sizes), fill, dtype=torch.float16)
        for points, logits in found:
            whole.permute(1, 3, 5, 0, 2, 4, 6)[tuple(torch.from_numpy(lattice.indices(points)))] = (
                logits.half()
            )
        return whole.flatten(5).flatten(3, 4).flatten(1, 2)
