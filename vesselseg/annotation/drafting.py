"""Drafting a case with a round's model, or with the built-in model, which counts as round 0."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vesselseg.annotation.project.folder import Project
from vesselseg.annotation.project.state import BUILT_IN
from vesselseg.annotation.selection.uncertainty import MaskUncertainty, estimate_uncertainty
from vesselseg.inference.model import Prediction
from vesselseg.io.formats.nifti import write_nifti
from vesselseg.io.scans import Scan
from vesselseg.postprocessing.segmentation import CERTAIN
from vesselseg.pretrained.draft import draft_scan

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Drafter:
    segment: Callable[[str, Scan, bool], Prediction]  # case, scan, whether to give probabilities
    threshold: float
    probabilities_file: Callable[[str], Path]  # by case, where to keep them for the editor
    refuses_by_rule: bool = False  # then nothing outside its draft is in doubt

    def mask(self, case: str, scan: Scan) -> np.ndarray:
        return self.segment(case, scan, False).mask

    def draft(self, case: str, scan: Scan) -> tuple[np.ndarray, MaskUncertainty]:
        found = self.segment(case, scan, True)
        for warning in found.warnings:
            logger.warning("%s: %s", case, warning)
        probabilities = np.asarray(found.probabilities)
        vessel = probabilities
        if vessel.ndim == 4:
            vessel = vessel.sum(axis=3, dtype=np.uint16).clip(max=CERTAIN).astype(np.uint8)
        write_nifti(self.probabilities_file(case), vessel, found.grid, scale=1 / CERTAIN)
        if self.refuses_by_rule:
            probabilities = probabilities * (found.mask != 0)
        return found.mask, estimate_uncertainty(found.mask, probabilities, self.threshold, found.grid)


def load_drafter(project: Project, number: int, device: str) -> Drafter:
    if number == BUILT_IN:
        return _built_in_drafter(project, device)
    from vesselseg.inference.loading import load_model

    model = load_model(project.model(number), device=device)

    def segment(case: str, scan: Scan, probabilities: bool) -> Prediction:
        region = project.region(case, scan)
        return model.segment(model.prepare([scan], case), region=region, probabilities=probabilities)

    return Drafter(segment, model.postprocessing.threshold, project.predicted_probabilities)


def _built_in_drafter(project: Project, device: str) -> Drafter:
    first_class = project.labels.dtype.type(min(project.labels.foreground.values()))

    def segment(case: str, scan: Scan, probabilities: bool) -> Prediction:
        found = draft_scan(
            scan,
            dark=project.state.dark,
            modality=project.state.setup.modality,
            region=project.region(case, scan),
            keep_vesselness=probabilities,
            device=device,
        )
        as_bytes = None
        if found.vesselness is not None:
            as_bytes = (found.vesselness * CERTAIN + 0.5).astype(np.uint8)
        return Prediction(found.mask * first_class, found.grid, as_bytes, [], found.warnings)

    return Drafter(segment, 0.5, project.predicted_probabilities, refuses_by_rule=True)
