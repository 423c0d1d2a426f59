"""Random vessel trees as chains of balls. Points are (z, y, x); a length of 1 is the finest voxel side."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.spatial import cKDTree

Territory = Callable[[np.ndarray], np.ndarray]  # points (N, 3) -> whether a vessel may run there

_STEP = 0.5  # between balls, along a branch's chord
_SHORTEST = 3.0
_MOST_GENERATIONS = 60


@dataclass(frozen=True)
class Tree:
    """Balls in order along each branch. `rank` counts from the branch's first ball."""

    points: np.ndarray
    radii: np.ndarray
    rank: np.ndarray

    def __getitem__(self, chosen: np.ndarray) -> Tree:
        return Tree(self.points[chosen], self.radii[chosen], self.rank[chosen])

    def __add__(self, other: Tree) -> Tree:
        return Tree(
            np.concatenate([self.points, other.points]),
            np.concatenate([self.radii, other.radii]),
            np.concatenate([self.rank, other.rank]),
        )

    @property
    def branch(self) -> np.ndarray:
        """The number of each ball's branch."""
        return np.cumsum(self.rank == 0) - 1

    @property
    def volumes(self) -> np.ndarray:
        """The rough volume of each branch."""
        return np.bincount(self.branch, np.pi * self.radii**2 * _STEP)


@dataclass(frozen=True)
class Growth:
    """How vessels grow in a box from the origin to `extent`. With `loops`, tips join other vessels."""

    extent: np.ndarray
    trunk_radius: float
    tip_radius: float
    trunks: int = 1
    loops: bool = False

    def grow(self, territory: Territory, volume: float, rng: np.random.Generator) -> Tree:
        """Trunks, then generations of branches towards the places least supplied, up to `volume`."""
        tree = self._trunks(territory, 0.6 * volume / self.trunks, rng)
        for _ in range(_MOST_GENERATIONS):
            volumes = tree.volumes
            missing = volume - volumes.sum()
            if missing <= 0:
                break
            shoots = self._shoots(tree, len(volumes) // 2 + 2, territory, rng)
            shoots = shoots[_stays_inside(shoots, territory)[shoots.branch]]
            tree += shoots[(np.cumsum(shoots.volumes) - shoots.volumes < missing)[shoots.branch]]
        if not self.loops:
            return tree
        links = self._links(tree, rng)
        return tree + links[_stays_inside(links, territory)[links.branch]]

    def _places(self, count: int, territory: Territory, rng: np.random.Generator) -> np.ndarray:
        points = rng.random((8 * count + 512, 3)) * self.extent
        return points[territory(points)][:count]

    def _trunks(self, territory: Territory, volume: float, rng: np.random.Generator) -> Tree:
        """Of some random curves that stay inside the territory, those nearest to `volume` each."""
        starts = self._places(32 + 4 * self.trunks, territory, rng)
        curves = self._curves(
            starts, np.roll(starts, 1, axis=0), np.full(len(starts), self.trunk_radius), rng
        )
        merit = np.minimum(curves.volumes / volume, volume / curves.volumes) * _stays_inside(
            curves, territory
        )
        return curves[np.isin(curves.branch, np.argsort(-merit)[: self.trunks])]

    def _shoots(self, tree: Tree, count: int, territory: Territory, rng: np.random.Generator) -> Tree:
        """New branches. Each leaves upstream of the ball nearest to its end, so forks are acute."""
        index = cKDTree(tree.points, balanced_tree=False)
        ends = self._places(4 * count, territory, rng)
        distances, nearest = index.query(ends)
        farthest = np.argsort(-distances)[:count]
        ends, distances, nearest = ends[farthest], distances[farthest], nearest[farthest]
        forks = nearest - np.minimum(distances / _STEP, 0.7 * tree.rank[nearest]).astype(int)
        long_enough = np.linalg.norm(ends - tree.points[forks], axis=1) > _SHORTEST
        forks, ends = forks[long_enough], ends[long_enough]
        radii = np.maximum(tree.radii[forks] * rng.uniform(0.7, 0.95, len(forks)), self.tip_radius)
        return self._curves(tree.points[forks], ends, radii, rng)

    def _links(self, tree: Tree, rng: np.random.Generator) -> Tree:
        """Capillaries from each tip to the nearest vessel ahead of it."""
        tips = np.flatnonzero(np.roll(tree.rank, -1) == 0)
        starts = tree.points[tips]
        ahead = 2 * starts - tree.points[tips - tree.rank[tips]]
        ends = tree.points[cKDTree(tree.points, balanced_tree=False).query(ahead)[1]]
        return self._curves(starts, ends, tree.radii[tips], rng)

    def _curves(
        self, starts: np.ndarray, ends: np.ndarray, radii: np.ndarray, rng: np.random.Generator
    ) -> Tree:
        """Tapering branches: straight chords, bent by a few random waves that vanish at both ends."""
        lengths = np.linalg.norm(ends - starts, axis=1)
        balls = (lengths / _STEP).astype(int) + 2
        branch = np.repeat(np.arange(len(balls)), balls)
        rank = np.arange(len(branch)) - (np.cumsum(balls) - balls)[branch]
        along = rank / (balls - 1)[branch]
        points = starts[branch] + along[:, None] * (ends - starts)[branch]
        reach = np.minimum(lengths[:, None], self.extent)
        for wave in (1, 2, 3, 5):
            bends = rng.normal(0, 0.09 / wave**1.2, starts.shape) * reach
            points += np.sin(np.pi * wave * along)[:, None] * bends[branch]
        end_radii = (radii + self.tip_radius * 0.85) / 2
        return Tree(points, radii[branch] + along * (end_radii - radii)[branch], rank)


def _stays_inside(tree: Tree, territory: Territory) -> np.ndarray:
    """For each branch, whether all of it lies in the territory."""
    return np.bincount(tree.branch, ~territory(tree.points)) == 0
