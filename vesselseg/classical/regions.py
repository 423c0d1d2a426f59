"""The part of each scan in which vessels are wanted: the user's own masks, a brain mask, or both."""

from pathlib import Path

import numpy as np

from vesselseg.classical.synthstrip import find_synthstrip, synthstrip_mask
from vesselseg.datasets.finding import find_masks
from vesselseg.errors import InputError, unknown_name
from vesselseg.io.cases import Cases, files_in
from vesselseg.io.files import PathLike
from vesselseg.io.labels import read_mask
from vesselseg.io.scans import Scan

BRAIN_MASKS = ("classical", "synthstrip")


class Regions:
    """`masks` is a folder of masks named after their cases, or one file that serves every case.

    `brain_mask` is "classical" or "synthstrip". With both, a voxel must lie in both.
    """

    def __init__(self, masks: PathLike | None = None, brain_mask: str | None = None) -> None:
        if brain_mask is not None and brain_mask not in BRAIN_MASKS:
            raise unknown_name("brain mask", brain_mask, BRAIN_MASKS)
        if brain_mask == "synthstrip":
            find_synthstrip()
        self._brain_mask = brain_mask
        self._source = None if masks is None else Path(masks)
        self._files = Cases[Path]({}) if self._source is None else find_masks(self._source)

    @property
    def inputs(self) -> list[Path]:
        """The mask files, which no output may overwrite."""
        return files_in(self._files)

    def of(self, case: str, scan: Scan) -> np.ndarray | None:
        """A boolean array on the scan's grid, or None where the whole scan is wanted."""
        own, brain = self._own(case, scan), self._brain(scan)
        if own is None or brain is None:
            return brain if own is None else own
        return own & brain

    def _own(self, case: str, scan: Scan) -> np.ndarray | None:
        if self._source is None:
            return None
        if self._files.is_single:
            return read_mask(self._source, scan.grid)
        if case not in self._files:
            raise InputError(f"{self._source} has no mask for this case. Add one named {case}.nii.gz.")
        return read_mask(self._files[case], scan.grid)

    def _brain(self, scan: Scan) -> np.ndarray | None:
        if self._brain_mask is None:
            return None
        from vesselseg.classical.brain import brain_mask, with_surface_vessels

        if self._brain_mask == "classical":
            return brain_mask(scan)
        return with_surface_vessels(synthstrip_mask(scan), scan.grid)
