"""A trained model, ready to segment scans."""

import logging
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from vesselseg.errors import InputError
from vesselseg.geometry.grid import Box, Grid, Shape, Spacing
from vesselseg.geometry.pieces import Pieces
from vesselseg.inference.predictor import Predictor
from vesselseg.io.classes import Labels
from vesselseg.io.files import PathLike
from vesselseg.io.formats.nifti import write_nifti
from vesselseg.io.scans import Scan, as_scan
from vesselseg.networks.base import class_probabilities
from vesselseg.postprocessing.pipeline import CERTAIN, Evidence, Postprocessing, postprocess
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
    keep_largest: Sequence[Sequence[int]] = ()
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
        """Segment a path, a nibabel or SimpleITK image, an array with its affine, or a list of channels.

        `region` is a boolean array like the scan, outside which nothing is marked.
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
        with self._turn:
            evidence, shares = self._weigh(prepared, probabilities)
        if region is not None:
            for values in (evidence.confidence, shares):
                if values is not None:
                    values *= layout.apply(region.astype(bool, copy=False))
        indices, bridges = postprocess(evidence, self.postprocessing)
        warnings = []
        if not indices.any():
            warnings.append("No vessel was found. Is it the kind of scan that the model knows?")
        if shares is not None:
            shares = layout.undo(shares)
            shares = shares[0] if len(shares) == 1 else np.moveaxis(shares, 0, -1)
        turned = Grid(indices.shape, layout.apply_to_affine(grid.affine, grid.shape))
        rows = [_bridge_row(bridge, turned) for bridge in bridges]
        mask = self._class_numbers(indices)
        for classes in self.keep_largest:
            pieces = Pieces(np.isin(mask, classes))
            mask[pieces.mask(pieces.sizes < pieces.sizes.max(initial=0))] = 0
        return Prediction(layout.undo(mask), grid, shares, rows, warnings)

    def _weigh(self, prepared: Prepared, probabilities: bool) -> tuple[Evidence, np.ndarray | None]:
        predictor = self.predictor
        while predictor.memory_share >= _SMALLEST_MEMORY_SHARE:
            slabs = prepared.restore(predictor.logits(prepared.volume))
            try:
                return weigh(
                    slabs, prepared.shape, prepared.spacing, predictor.classes, prepared.box, probabilities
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


def weigh(
    slabs: Iterable[np.ndarray],
    shape: Shape,
    spacing: Spacing,
    classes: int,
    box: Box = (slice(None),) * 3,
    probabilities: bool = False,
) -> tuple[Evidence, np.ndarray | None]:
    """Boil slabs of logits down to bytes, so that no volume of floats is ever held."""
    confidence = np.zeros(shape, np.uint8)
    likeliest = np.zeros(shape, np.uint8) if classes > 1 else None
    shares = np.zeros((classes, *shape), np.uint8) if probabilities and classes > 1 else None
    start = 0
    for slab in slabs:
        logits, planes = torch.from_numpy(slab), slice(start, start + slab.shape[1])
        start, best = planes.stop, logits[0]
        if shares is not None:
            shares[(slice(None), *box)][:, planes] = _as_bytes(class_probabilities(logits[None])[0])
        if likeliest is not None:
            best, index = logits.max(0)
            likeliest[box][planes] = index.add_(1).numpy()
        if best.sum().isnan():
            raise InputError("The network's output is not a number. Try --precision fp32.")
        confidence[box][planes] = _as_bytes(best.sigmoid())
    if probabilities and shares is None:
        shares = confidence[None]
    return Evidence(confidence, likeliest, spacing), shares


def _as_bytes(probabilities: torch.Tensor) -> np.ndarray:
    return probabilities.mul_(CERTAIN).add_(0.4999).to(torch.uint8).numpy()  # a tie goes to the background


def _bridge_row(bridge: "Bridge", grid: Grid) -> dict[str, float]:
    ends = grid.to_patient(np.asarray(bridge.path)[[0, -1]]).ravel().tolist()
    names = [f"{end}_{axis}_mm" for end in ("from", "to") for axis in "ras"]
    measures = ("length_mm", "radius_mm", "lowest_probability", "mean_probability")
    return dict(zip(names, ends, strict=True)) | {name: float(getattr(bridge, name)) for name in measures}
