"""Small copies of the cached cases, on which the coarse stage of a cascade learns."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
from scipy.ndimage import grey_dilation

from vesselseg.geometry.grid import Box
from vesselseg.geometry.resampling import shrink
from vesselseg.preprocessing.cache import CachedCase
from vesselseg.preprocessing.targets import CLASS_BITS, IGNORED
from vesselseg.trainers.data.cases import CaseStore

_KEPT_CASES = 256  # of about 3 MB each


class CoarseStore(CaseStore):
    """A coarse voxel takes a class if it or a neighbour holds any of it, so thin vessels do not vanish."""

    def __init__(self, store: CaseStore, factor: Sequence[int], hidden: dict[str, list[Box]]) -> None:
        self.store, self.factor, self.hidden = store, np.array(factor), hidden
        self.get = lru_cache(_KEPT_CASES)(self._open)

    def _open(self, name: str) -> CachedCase:
        case, factor = self.store.get(name), self.factor
        classes = case.codes & CLASS_BITS
        for box in self.hidden.get(name, ()):
            classes[box] = IGNORED
        for axis, step in enumerate(factor):
            classes = np.maximum.reduceat(classes, np.arange(0, classes.shape[axis], step), axis)
        ignored = classes == IGNORED
        widened = np.where(classes > 0, classes, grey_dilation(classes * ~ignored, 3))
        return replace(
            case,
            image=shrink(case.image, factor.tolist()).astype(np.float16),
            codes=widened,
            **{field: getattr(case, field) // factor for field in ("edges", "centreline", "annotated")},
        )
