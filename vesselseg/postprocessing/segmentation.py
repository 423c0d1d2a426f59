"""What the steps of post-processing work on: a network's probabilities, and a mask made from them."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from vesselseg.geometry.grid import Grid
from vesselseg.geometry.pieces import Pieces

if TYPE_CHECKING:
    from vesselseg.analysis.gaps import Bridge

CERTAIN = 255  # probabilities are held as bytes


@dataclass(frozen=True)
class ProbabilityMap:
    """Per voxel, as bytes: the likeliest class's probability against the background, and that class."""

    confidence: np.ndarray
    classes: np.ndarray | None  # counted from 1; None where the model has one class
    grid: Grid
    _last_pieces: dict[float, Pieces] = field(default_factory=dict, repr=False)

    def pieces_above(self, threshold: float) -> Pieces:
        """The last answer is kept, since calibration tries many steps after one threshold."""
        if threshold not in self._last_pieces:
            self._last_pieces.clear()
            self._last_pieces[threshold] = Pieces(self.confidence > int(threshold * CERTAIN))
        return self._last_pieces[threshold]


@dataclass(frozen=True)
class Segmentation:
    """A mask as connected pieces, of which some are `kept`. All classes count as one tree."""

    probabilities: ProbabilityMap
    pieces: Pieces
    kept: np.ndarray
    classes: np.ndarray | None
    bridges: Iterable[Bridge] = ()

    def keeping(self, chosen: np.ndarray) -> Self:
        return replace(self, kept=self.kept & chosen)

    def class_indices(self) -> np.ndarray:
        """Bytes (Z, Y, X), with 0 for the background."""
        mask = self.pieces.mask(self.kept)
        return mask.view(np.uint8) if self.classes is None else mask * self.classes
