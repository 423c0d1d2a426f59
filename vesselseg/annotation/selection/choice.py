"""Which cases a person should correct."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

_LEAST_DISTANCE = 1e-3  # so that uncertainty still decides among scans with one histogram


@dataclass(frozen=True)
class Cohort:
    clusters: Mapping[str, int]  # of every case, from 1 for the largest
    distances: np.ndarray  # from 0 to 1, between the cases in that order
    known: Sequence[str]  # the cases that are labelled or handed out

    def between(self, rows: Sequence[str], columns: Sequence[str]) -> np.ndarray:
        index = {case: position for position, case in enumerate(self.clusters)}
        return self.distances[np.ix_([index[case] for case in rows], [index[case] for case in columns])]

    def representatives(self, pool: Sequence[str], count: int) -> list[str]:
        """Cases of `pool` such that each of its cases is near one of them, or near a known one.

        Every cluster gets its most central case before any gets a second, the largest cluster first.
        """
        chosen: list[str] = []
        for _ in range(min(count, len(pool))):
            covered = [*self.known, *chosen]
            if bare := {self.clusters[case] for case in pool} - {self.clusters[case] for case in covered}:
                options = [case for case in pool if self.clusters[case] == min(bare)]
                costs = self.between(options, options)
            else:
                options = [case for case in pool if case not in chosen]
                costs = np.minimum(self.between(options, pool), self.between(covered, pool).min(axis=0))
            chosen.append(options[costs.sum(axis=1).argmin()])
        return chosen

    def shortlist(self, pool: Sequence[str], count: int, *, seed: int) -> list[str]:
        """The cases worth predicting. Half are drawn by lot, for the faults that no histogram shows."""
        typical = self.representatives(pool, (count + 1) // 2)
        others, names = set(pool) - set(typical), list(self.clusters)
        drawn = (names[index] for index in np.random.default_rng(seed).permutation(len(names)))
        return [*typical, *(case for case in drawn if case in others)][:count]

    def most_instructive(self, uncertainty: Mapping[str, float], count: int) -> list[str]:
        """One by one, the case that is most uncertain and least like any that is known or chosen."""
        chosen: list[str] = []
        for _ in range(min(count, len(uncertainty))):
            options = [case for case in uncertainty if case not in chosen]
            novelty = self.between(options, [*self.known, *chosen]).min(axis=1, initial=1)
            merits = [uncertainty[case] for case in options] * np.sqrt(np.maximum(novelty, _LEAST_DISTANCE))
            chosen.append(options[merits.argmax()])
        return chosen
