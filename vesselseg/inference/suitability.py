"""Whether a scan is of the kind that a model was trained on, judged before the network sees it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from vesselseg.errors import InputError
from vesselseg.inference.model_file import ModelCard
from vesselseg.io.json_files import read_json
from vesselseg.io.modality import guess_modality
from vesselseg.io.scans import Scan
from vesselseg.planners.fingerprint import Distribution, Fingerprint, Intensities, describe
from vesselseg.planners.plan import PerScan, Window
from vesselseg.preprocessing.levels import find_levels
from vesselseg.preprocessing.prepare import Prepared, prepare

# In standard deviations. The seven heads of BrainMRA differ by less, and their shifted forms by more.
_LEAST_DIFFERENCE = 0.12
_MOST_COARSER, _MOST_BRIGHTER, _MOST_SHADING = 1.3, 1.12, 1.6  # factors, chosen on the same
_CURE = "Plan and train again, with --replan, to get a model that does not depend on this."


def _depends_on_framing(card: ModelCard) -> bool:
    return any(isinstance(one, PerScan) for one in card.preprocessing.normalization)


def training_scans_beside(model_file: Path, card: ModelCard) -> Fingerprint | None:
    """For a model that scales scans by all their voxels, the fingerprint in its work folder, if any."""
    if _depends_on_framing(card):
        with suppress(InputError, OSError, IndexError):
            fingerprint = read_json(model_file.resolve().parents[2] / "fingerprint.json", Fingerprint)
            return fingerprint if fingerprint.channels == card.channels else None
    return None


def prepare_and_check(
    channels: Sequence[Scan], name: str, card: ModelCard, training_scans: Fingerprint | None
) -> Prepared:
    prepared, doubts = prepare(channels, name, card.preprocessing), []
    knows_ct = card.training_range is not None and card.training_range.hounsfield
    for scan, channel, scaling in zip(channels, card.channels, card.preprocessing.normalization, strict=True):
        if not (knows_ct or isinstance(scaling, Window)) and guess_modality(scan.voxels) == "CT":
            doubts.append(f"It looks like CT, but the model was trained on {channel}.")
    if _depends_on_framing(card) and not doubts:
        doubts += _framing_doubts(channels, prepared, card, training_scans)
    return replace(prepared, doubts=[*prepared.doubts, *doubts])


def _profile(values: Distribution) -> np.ndarray:
    percentiles = [values.p00_5, values.p10, values.median, values.p90, values.p99_5]
    return (np.array(percentiles) - values.mean) / (values.std or 1)


def _framing_doubts(
    channels: Sequence[Scan], prepared: Prepared, card: ModelCard, training_scans: Fingerprint | None
) -> list[str]:
    cause = "This model scales a scan by all its voxels"
    if training_scans is None:
        return [
            f"{cause}, so it is right only on scans with its training scans' coverage and contrast. {_CURE}"
        ]
    cases = training_scans.cases.values()
    coarsest = np.max([case.spacing_mm for case in cases], axis=0)
    if (np.divide(prepared.spacing, coarsest) > _MOST_COARSER).any():
        return [f"Its voxels are larger than any that the model has seen. {_CURE}"]
    for index, scan in enumerate(channels):
        scaling, known = card.preprocessing.normalization[index], [case.intensities[index] for case in cases]
        if isinstance(scaling, PerScan) and _differs(scan, known, is_even=scaling.method == "per_scan"):
            return [
                f"{cause}, and this one's coverage or contrast is not that of its training scans. {_CURE}"
            ]
    return []


def _differs(scan: Scan, known: Sequence[Intensities], *, is_even: bool) -> bool:
    own, profiles = describe(scan.sample(50_000)), np.array([_profile(case.scan) for case in known])
    leeway = np.ptp(profiles, axis=0) / 2 + _LEAST_DIFFERENCE
    if (_profile(own) < profiles.min(axis=0) - leeway).any() or (
        _profile(own) > profiles.max(axis=0) + leeway
    ).any():
        return True
    if not is_even:
        return False
    levels = find_levels(scan.voxels.T, scan.grid.spacing[::-1])
    heights = [(case.vessels.p99_5 - case.scan.mean) / (case.scan.std or 1) for case in known if case.vessels]
    too_bright = levels.blood - own.mean > _MOST_BRIGHTER * max(heights, default=np.inf) * own.std
    return bool(too_bright or levels.shading.max() > _MOST_SHADING * levels.shading.min())
