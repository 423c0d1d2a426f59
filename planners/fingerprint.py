"""What the planner needs to know of a dataset, in a few numbers per case. Triples are (z, y, x)."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from isal.isal_zlib import crc32
from pydantic import BaseModel

from vesselseg.geometry.orientation import nearest_layout
from vesselseg.io.classes import Labels
from vesselseg.io.scans import Scan
from vesselseg.planners.plan import Record

_PERCENTILES = (0.5, 10, 50, 90, 99.5)
_SAMPLES = 50_000
_RADII = 2000
_SURROUNDINGS_VOXELS = 16
AIR_HU = -1000  # CT values below this are filler


class Distribution(Record):
    p00_5: float
    p10: float
    median: float
    p90: float
    p99_5: float
    mean: float
    std: float


class Intensities(Record):
    scan: Distribution
    vessels: Distribution | None = None
    surroundings: Distribution | None = None  # within 16 voxels of a vessel

    def unevenness(self) -> float:
        """How much the vessels' brightness varies, as a share of their contrast."""
        vessels, around = typical([self.vessels]), typical([self.surroundings])
        contrast = max(vessels.median - around.p10, around.p90 - vessels.median)
        return (vessels.p90 - vessels.p10) / contrast if contrast else 0.0


class Source(Record):
    """Keys of a case's files. The stamp is quick to check; the content outlasts a copy."""

    stamp: str
    content: str


class CaseFingerprint(Record):
    source: Source
    voxels_checksum: int  # to find one scan under two names
    shape: tuple[int, ...]
    spacing_mm: tuple[float, ...]
    intensities: list[Intensities]  # one per channel
    vessel_share: float | None = None  # of the annotated voxels; None without a label
    radius_mm: Distribution | None = None  # along the centreline


class Fingerprint(BaseModel):
    format_version: Literal[1] = 1
    channels: list[str]
    labels: Labels
    cases: dict[str, CaseFingerprint]

    def labelled(self) -> list[str]:
        return [name for name, case in self.cases.items() if case.vessel_share is not None]

    def with_vessels(self) -> list[CaseFingerprint]:
        return [case for case in self.cases.values() if case.radius_mm is not None]


def describe(values: np.ndarray) -> Distribution:
    values = values.astype(np.float64)
    figures = [*np.percentile(values, _PERCENTILES), values.mean(), values.std()]
    return Distribution(
        **{name: float(f"{x:.5g}") for name, x in zip(Distribution.model_fields, figures, strict=True)}
    )


def typical(distributions: Sequence[Distribution | None]) -> Distribution:
    """The median of each figure over cases."""
    rows = [list(dict(one).values()) for one in distributions if one is not None]
    return Distribution(**dict(zip(Distribution.model_fields, np.median(rows, axis=0).tolist(), strict=True)))


def fingerprint_case(
    channels: Sequence[Scan],
    label_map: Scan | None,
    *,
    ignore: int | None,
    ct: Sequence[bool],
    source: Source,
) -> CaseFingerprint:
    from vesselseg.analysis.sparse.skeleton import centreline  # loads SciPy, which prediction does without

    layout = nearest_layout(channels[0].grid.affine)
    volumes = [layout.apply(channel.voxels) for channel in channels]
    spacing = layout.reorder(channels[0].grid.spacing)
    samples = [{"scan": channel.sample(_SAMPLES)} for channel in channels]
    share = radii = None
    if label_map is not None:
        classes = np.ascontiguousarray(layout.apply(label_map.voxels))
        vessels, annotated = classes > 0, classes.size
        if ignore is not None:
            vessels &= classes != ignore
            annotated = int(np.count_nonzero(classes != ignore))
        share = np.count_nonzero(vessels) / max(annotated, 1)
        if share:
            radii = describe(centreline(vessels, spacing, most=_RADII)[1])
            for name, points in _in_and_around(vessels).items():
                for sample, volume in zip(samples, volumes, strict=True):
                    sample[name] = volume[points]
    return CaseFingerprint(
        source=source,
        voxels_checksum=crc32(samples[0]["scan"].astype(np.float32).tobytes()),
        shape=volumes[0].shape,
        spacing_mm=spacing,
        intensities=[
            Intensities(
                **{
                    name: describe(np.maximum(values, np.float32(AIR_HU)) if is_ct else values)
                    for name, values in sample.items()
                }
            )
            for sample, is_ct in zip(samples, ct, strict=True)
        ],
        vessel_share=share,
        radius_mm=radii,
    )


def _in_and_around(vessels: np.ndarray) -> dict[str, tuple[np.ndarray, ...]]:
    random = np.random.default_rng(0)
    inside = np.unravel_index(random.choice(np.flatnonzero(vessels), _SAMPLES), vessels.shape)
    steps = random.integers(-_SURROUNDINGS_VOXELS, _SURROUNDINGS_VOXELS + 1, (3, _SAMPLES))
    around = np.clip(inside + steps, 0, np.array(vessels.shape)[:, None] - 1)
    return {"vessels": inside, "surroundings": tuple(around)}
