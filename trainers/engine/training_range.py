"""Recording what a model learned from, so that prediction can tell a scan that lies far outside it."""

from collections.abc import Sequence

from vesselseg.inference.plausibility import TrainingRange, Traits
from vesselseg.preprocessing.targets import vessels_in
from vesselseg.trainers.data.planned import PlannedDataset

_MOST_CASES = 24
_AIR_HU = -850


def training_range(data: PlannedDataset, names: Sequence[str]) -> TrainingRange | None:
    fingerprints = data.fingerprint.cases
    by_share = sorted(
        (name for name in names if fingerprints[name].vessel_share),
        key=lambda name: fingerprints[name].vessel_share or 0,
    )
    cases = map(data.store.get, {*by_share[:: len(by_share) // _MOST_CASES + 1], *by_share[-1:]})
    traits = [
        one for case in cases if (one := Traits.of(case.image, vessels_in(case.codes), case.info.spacing_mm))
    ]
    has_air = any(
        channel.scan.p00_5 < _AIR_HU for name in names for channel in fingerprints[name].intensities
    )
    return TrainingRange.of(traits, hounsfield=has_air) if traits else None
