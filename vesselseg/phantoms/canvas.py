"""Drawing on a voxel grid. Arrays and points are (z, y, x); a length of 1 is the finest voxel side."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vesselseg.geometry.grid import Shape
from vesselseg.geometry.resampling import resample


@dataclass(frozen=True)
class Canvas:
    """`shape` voxels that fill a box from the origin to `extent`."""

    shape: Shape
    extent: np.ndarray

    @property
    def voxel(self) -> np.ndarray:
        return self.extent / self.shape

    def coarser(self, side: float) -> Canvas:
        """The same box in voxels of about `side`, where those are larger than ours."""
        return Canvas(tuple(np.clip(self.extent / side, 2, self.shape).astype(int).tolist()), self.extent)

    def relative(self, points: np.ndarray) -> Sequence[np.ndarray]:
        """The z, y and x of points (N, 3), from -1 to 1 across the box."""
        return list((2 * points / self.extent - 1).T)

    def relative_axes(self) -> Sequence[np.ndarray]:
        """The same for every voxel, as three arrays that broadcast."""
        return np.ix_(*((2 * np.arange(size, dtype=np.float32) + 1) / size - 1 for size in self.shape))

    def voxels_at(self, points: np.ndarray) -> tuple[np.ndarray, ...]:
        """An index of the voxels that hold `points`, leaving out those beyond the box."""
        inside = ((points >= 0) & (points < self.extent)).all(axis=1)
        return tuple((points[inside] / self.voxel).astype(int).T)

    def texture(self, grain: float, rng: np.random.Generator) -> np.ndarray:
        """A smooth random field of about unit spread, with features of the size `grain`."""
        return resample(1.8 * rng.standard_normal(self.coarser(grain).shape, np.float32), self.shape)

    def balls(self, centres: np.ndarray, radii: np.ndarray) -> np.ndarray:
        """The share of each voxel that the balls fill. It is over a half where its centre is in one."""
        filled = np.zeros(self.shape, np.float32)
        sizes = np.ceil(2 * radii) / 2
        for size in np.unique(sizes):
            reach = np.ceil(size / self.voxel).astype(int)
            alike = np.flatnonzero(sizes == size)
            for some in np.array_split(alike, len(alike) * np.prod(2 * reach + 1) // 2**17 + 1):
                self._stamp(filled, centres[some], radii[some], reach)
        return filled

    def _stamp(self, filled: np.ndarray, centres: np.ndarray, radii: np.ndarray, reach: np.ndarray) -> None:
        """Raise `filled` in the box of `reach` voxels around each centre."""
        indices, squares, widths = [], [], []
        for axis, side in enumerate(self.voxel.tolist()):
            centre = centres[:, axis].reshape(-1, 1, 1, 1)
            steps = np.arange(-reach[axis], reach[axis] + 1).reshape(np.roll([-1, 1, 1], axis))
            index = np.clip(centre // side + steps, 0, self.shape[axis] - 1)
            indices.append(index.astype(np.intp) * (filled.strides[axis] // filled.itemsize))
            squares.append(np.square((index + 0.5) * side - centre, dtype=np.float32) + 1e-6)
            widths.append(squares[-1] * side**2)
        distance = np.sqrt(sum(squares))
        width = np.sqrt(sum(widths)) / distance  # of a voxel, across the ball's surface
        share = 0.5 + (radii.astype(np.float32).reshape(-1, 1, 1, 1) - distance) / width
        np.maximum.at(filled.ravel(), np.ravel(sum(indices)), np.minimum(share, 1).ravel())


@dataclass(frozen=True)
class Lump:
    """An ellipsoid with a wavy surface, in coordinates from -1 to 1 across the box."""

    centre: Sequence[float]
    half_axes: Sequence[float]
    phase: float = 0.0
    waviness: float = 0.04

    def level(self, coordinates: Sequence[np.ndarray]) -> np.ndarray:
        """0 at the centre and 1 on the surface."""
        z, y, x = (
            (along - float(centre)) / float(half)
            for along, centre, half in zip(coordinates, self.centre, self.half_axes, strict=True)
        )
        waves = np.sin(3 * z + self.phase) * np.sin(4 * y + 2 * self.phase) + np.sin(4 * x + 3 * self.phase)
        return np.sqrt(z**2 + y**2 + x**2) * (1 + self.waviness / 2 * waves)


def paint(image: np.ndarray, share: np.ndarray, value: float | np.ndarray) -> None:
    """Mix `value` into `image` by the `share` of each voxel that it fills."""
    where = np.flatnonzero(share > 0)
    flat = image.ravel()
    flat[where] += share.ravel()[where] * (
        (value if np.ndim(value) == 0 else np.take(value, where)) - flat[where]
    )
