"""A trained model, ready to segment scans."""

import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch

from vesselseg.errors import InputError
from vesselseg.geometry.grid import Grid
from vesselseg.inference.plausibility import TrainingRange, Traits, shape_doubts
from vesselseg.inference.predictor import Predictor
from vesselseg.inference.probabilities import collect_probabilities
from vesselseg.io.classes import Labels
from vesselseg.io.files import PathLike
from vesselseg.io.formats.nifti import write_nifti
from vesselseg.io.json_files import validate
from vesselseg.io.scans import Scan, as_scan
from vesselseg.postprocessing.pipeline import Postprocessing, postprocess
from vesselseg.postprocessing.segmentation import ProbabilityMap
from vesselseg.preprocessing.prepare import Prepared

if TYPE_CHECKING:
    from vesselseg.analysis.gaps.bridges import Bridge

logger = logging.getLogger(__name__)

_SMALLEST_MEMORY_SHARE = 1 / 256


@dataclass(frozen=True)
class Prediction:
    """Arrays lie on `grid`, the grid of the scan, and are indexed as the scan is."""

    mask: np.ndarray  # the dataset's class numbers
    grid: Grid
    probabilities: np.ndarray | None  # bytes, 255 for certain; with several classes, a last axis for them
    bridges: list[dict[str, float]]  # one row for each gap that was closed
    warnings: Sequence[str] = ()  # reasons to doubt the mask, as sentences

    def save(self, path: PathLike) -> None:
        """Write the mask as NIfTI, with the scan's geometry."""
        write_nifti(Path(path), self.mask, self.grid)


@dataclass(frozen=True)
class Model:
    channels: Sequence[str]
    labels: Labels
    prepare: Callable[[Sequence[Scan], str], Prepared]  # from a case's channels and its name
    predictor: Predictor
    postprocessing: Postprocessing
    files: Sequence[Path] = ()
    training_range: TrainingRange | None = None
    finish: Callable[[np.ndarray], np.ndarray] = np.asarray  # a last change to the class numbers
    # Threads take turns at the network, and read and write meanwhile.
    _turn: threading.Lock = field(default_factory=threading.Lock, repr=False)

    def predict(
        self,
        scan: Any,
        affine: np.ndarray | None = None,
        *,
        region: np.ndarray | None = None,
        probabilities: bool = False,
    ) -> Prediction:
        """Segment one scan.

        Parameters
        ----------
        scan : path, nibabel or SimpleITK image, array (I, J, K), or a list of these with one per channel
        affine : array (4, 4), for an array only
            From voxel indices to RAS+ millimetres.
        region : boolean array (I, J, K), optional
            Nothing is marked outside it.
        probabilities : bool
            Also give each class's probabilities.
        """
        channels = [as_scan(one, affine) for one in (scan if isinstance(scan, list | tuple) else [scan])]
        if len(channels) != len(self.channels):
            raise InputError(f"The model takes the channels {list(self.channels)}, but got {len(channels)}.")
        grid = channels[0].grid
        if region is not None and region.shape != grid.shape:
            raise InputError(f"The region has the shape {region.shape}, but the scan {grid.shape}.")
        channels[1:] = [one.on(grid) for one in channels[1:]]
        found = self.segment(self.prepare(channels, "The scan"), region=region, probabilities=probabilities)
        for warning in found.warnings:
            logger.warning("%s", warning)
        return found

    def segment(self, prepared: Prepared, *, region: np.ndarray | None, probabilities: bool) -> Prediction:
        """The second half of `predict`, for a caller that wants to let go of the scan first."""
        grid, layout = prepared.grid, prepared.layout
        turned = Grid(prepared.shape, layout.apply_to_affine(grid.affine, grid.shape))
        with self._turn:
            likeliest, shares = self._probabilities(prepared, turned, probabilities)
        if region is not None:
            for values in (likeliest.confidence, shares):
                if values is not None:
                    values *= layout.apply(region.astype(bool, copy=False))
        found = postprocess(likeliest, self.postprocessing)
        indices = found.class_indices()
        if shares is not None:
            shares = layout.undo(shares)
            shares = shares[0] if len(shares) == 1 else np.moveaxis(shares, 0, -1)
        rows = [_bridge_row(bridge, turned) for bridge in found.bridges if indices[tuple(bridge.path[0])]]
        by_hand = bool(self.postprocessing.keep_largest or self.postprocessing.seed_points)
        sizes = found.pieces.sizes
        dropped = 0 if by_hand else int(sizes[~found.kept].sum())
        warnings = [*prepared.doubts, *shape_doubts(sizes[found.kept], indices.size, dropped_voxels=dropped)]
        if self.training_range and (traits := Traits.of(prepared.volume, indices, prepared.spacing)):
            warnings += self.training_range.doubts(traits)
        return Prediction(
            layout.undo(self.finish(self._class_numbers(indices))), grid, shares, rows, warnings
        )

    def keeping(self, *, largest: int | None = None, seed_points: Sequence[Sequence[float]] = ()) -> Self:
        """A model that keeps only some connected pieces of each mask, in place of its own choice of trees.

        Parameters
        ----------
        largest : int, optional
            Keep this many pieces, the largest.
        seed_points : sequence of (R, A, S), in mm
            Keep the piece at each of these points.
        """
        if largest is None and not len(seed_points):
            return self
        chosen = {"largest_trees": None, "keep_largest": largest, "seed_points": seed_points}
        settings = validate(Postprocessing, dict(self.postprocessing) | chosen, "The pieces to keep")
        return replace(self, postprocessing=settings)

    def _probabilities(
        self, prepared: Prepared, grid: Grid, per_class: bool
    ) -> tuple[ProbabilityMap, np.ndarray | None]:
        predictor = self.predictor
        while predictor.memory_share >= _SMALLEST_MEMORY_SHARE:
            try:
                slabs = prepared.restore(predictor.logits(prepared.volume))
                return collect_probabilities(
                    slabs, grid, predictor.classes, prepared.box, per_class=per_class
                )
            except torch.OutOfMemoryError:
                logger.warning("The device ran out of memory. Going on with smaller tiles.")
                predictor = predictor.with_smaller_tiles()
        raise InputError(
            "The device has too little free memory even for the smallest tiles. Use --device cpu."
        )

    def _class_numbers(self, indices: np.ndarray) -> np.ndarray:
        numbers = [0, *self.labels.foreground.values()]
        if numbers[-1] == len(numbers) - 1:
            return indices
        return np.array(numbers, np.min_scalar_type(numbers[-1]))[indices]


def _bridge_row(bridge: Bridge, grid: Grid) -> dict[str, float]:
    ends = grid.to_patient(np.asarray(bridge.path)[[0, -1]]).ravel().tolist()
    names = [f"{end}_{axis}_mm" for end in ("from", "to") for axis in "ras"]
    measures = ("length_mm", "radius_mm", "lowest_probability", "mean_probability")
    return dict(zip(names, ends, strict=True)) | {name: float(getattr(bridge, name)) for name in measures}
