"""Which cases a fold fits, calibrates and validates on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from vesselseg.errors import InputError
from vesselseg.geometry.grid import Box
from vesselseg.planners.fingerprint import Fingerprint
from vesselseg.planners.workspace import Workspace
from vesselseg.preprocessing.cache import CachedCase, open_entry
from vesselseg.trainers.settings import Settings

_OPEN_CASES = 16  # bounds the open files, and the mapped memory that counts against the process
_CALIBRATION_CASES = 3
_ENOUGH_FOR_WHOLE_CASES = 20
# Slabs of one case, by where they start and end along the length of its vessels.
_CALIBRATION_SLAB = (0.25, 0.37)
_VALIDATION_SLABS = ((0.5, 0.58), (0.76, 0.84))


class CaseStore:
    """Maps cached cases on demand. The cache is only read, so folds can train side by side."""

    def __init__(self, workspace: Workspace, keys: Mapping[str, str]) -> None:
        self.workspace, self.keys = workspace, keys
        self.get = lru_cache(_OPEN_CASES)(self._open)

    def _open(self, name: str) -> CachedCase:
        case = open_entry(self.workspace.cached(name, self.keys[name]))
        if case.info.key != self.keys[name]:
            raise InputError(f"The cache of {name} was rewritten during training. Run the command again.")
        return case


@dataclass(frozen=True)
class Roles:
    fitted: list[str]
    unlabelled: list[str]
    validation: list[str]
    # Per case, the box whose labels only calibration sees.
    set_aside: dict[str, Box] = field(default_factory=dict)
    # Per case, the boxes whose labels only validation sees. They stand in where there is a single case.
    validation_slabs: dict[str, list[Box]] = field(default_factory=dict)

    def hidden(self) -> dict[str, list[Box]]:
        """Per fitted case, the boxes whose labels fitting must ignore."""
        slabs = {name: [box] for name, box in self.set_aside.items()}
        return {name: slabs.get(name, []) + self.validation_slabs.get(name, []) for name in self.fitted}


def assign_roles(
    train: Sequence[str],
    validation: Sequence[str],
    fingerprint: Fingerprint,
    store: CaseStore,
    settings: Settings,
    *,
    wants_score: bool = False,
) -> Roles:
    cases = fingerprint.cases
    seed = settings.seed if settings.label_seed is None else settings.label_seed
    shuffled = np.random.default_rng(seed).permutation(sorted(train)).tolist()
    count = settings.labelled_cases or len(shuffled)
    if count > len(shuffled):
        raise InputError(f"labelled_cases is {count}, but this fold trains on only {len(shuffled)} cases.")
    labelled = shuffled[:count]
    with_vessels = [name for name in labelled if cases[name].vessel_share]
    if not with_vessels:
        raise InputError("None of this fold's training labels marks a vessel. Choose another fold.")

    # A validation scan stays out of the pool under any name.
    held_out = {cases[name].voxels_checksum for name in validation}
    pool = shuffled[count:] + [name for name, case in cases.items() if case.vessel_share is None]
    unlabelled = sorted(name for name in pool if cases[name].voxels_checksum not in held_out)

    chosen = with_vessels[:_CALIBRATION_CASES] if settings.calibrate else []
    if len(with_vessels) >= _ENOUGH_FOR_WHOLE_CASES:
        whole: dict[str, Box] = dict.fromkeys(chosen, (slice(None),) * 3)
        return Roles(sorted(set(labelled) - set(chosen)), unlabelled, list(validation), whole)
    slabs = {name: box for name in chosen if (box := slab_of(store.get(name), *_CALIBRATION_SLAB))}
    scored = {}
    if wants_score and not validation and len(train) == 1:
        boxes = [slab_of(store.get(train[0]), *shares) for shares in _VALIDATION_SLABS]
        scored = {train[0]: [box for box in boxes if box]} if any(boxes) else {}
    return Roles(sorted(labelled), unlabelled, list(validation), slabs, scored)


def slab_of(case: CachedCase, first: float, last: float) -> Box | None:
    """A slab across the longest extent of the vessels, between two shares of their length."""
    points = case.centreline
    if not len(points):
        return None
    axis = int(np.ptp(points, axis=0).argmax())
    start, stop = np.quantile(points[:, axis], [first, last]).astype(int).tolist()
    if stop - start < 2:
        return None
    return tuple(slice(start, stop) if other == axis else slice(None) for other in range(3))
