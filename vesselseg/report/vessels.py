"""The centrelines and diameters of a mask's vessels, packed for the straightened view."""

import zlib
from typing import Any

import numpy as np

from vesselseg.analysis.measurements.tables import Measurement
from vesselseg.geometry.grid import Grid
from vesselseg.report.packing import base64

_COLUMNS = ["x_mm", "y_mm", "z_mm", "distance_mm", "diameter_mm"]
_STEPS_PER_VOXEL = 50
_SHORTEST = 5  # voxels
_POINT_SIZE, _VESSEL_SIZE = 6, 80  # characters, as they came out for brain vessels


def pack_vessels(measurement: Measurement | None, grid: Grid, budget: float) -> dict[str, Any]:
    """For `straightened.js`, the segments that fit in about `budget` characters.

    The worst stenoses come first, then ungraded ones, and then the longest. `points` holds the steps from
    each row of `_COLUMNS` to the next as int32, in multiples of `unit` mm.
    """
    unit = min(grid.spacing) / _STEPS_PER_VOXEL
    if measurement is None or measurement.segments.empty:
        return {"list": [], "leftOut": 0}
    segments = measurement.segments.fillna({"stenosis_percent": 0})
    segments = segments[segments["length_mm"] >= _SHORTEST * min(grid.spacing)]
    segments = segments.sort_values(["stenosis_percent", "ungraded_narrowings", "length_mm"], ascending=False)
    rows = measurement.points.groupby("segment").indices
    sizes = np.cumsum([_VESSEL_SIZE + _POINT_SIZE * len(rows[number]) for number in segments["segment"]])
    kept = segments[: max(np.searchsorted(sizes, budget), 1)]
    points, is_measured = measurement.points[_COLUMNS].to_numpy(), measurement.points["measured"].to_numpy()
    vessels = [
        _described(one, points[rows[one.segment]], is_measured[rows[one.segment]])
        for one in kept.itertuples()
    ]
    chosen = np.rint(points[[row for number in kept["segment"] for row in rows[number]]] / unit)
    steps = np.diff(chosen, axis=0, prepend=0).astype("<i4")
    packed = base64(zlib.compress(steps.T.tobytes()))
    return {"list": vessels, "leftOut": len(segments) - len(kept), "unit": unit, "points": packed}


def _described(segment: Any, points: np.ndarray, is_measured: np.ndarray) -> dict[str, Any]:
    """The narrowest place is that of the stenosis, or else the least diameter that was measured."""
    if segment.stenosis_percent > 0:
        narrowest = [
            segment.stenosis_distance_mm,
            segment.stenosis_diameter_mm,
            segment.stenosis_reference_mm,
        ]
    else:
        candidates = points[is_measured] if is_measured.any() else points
        narrowest = candidates[candidates[:, 4].argmin(), 3:].tolist()
    return {
        "segment": int(segment.segment),
        "name": "" if segment.name == str(segment.label) else segment.name,
        "count": len(points),
        "stenosis": round(segment.stenosis_percent),
        "ungraded": bool(segment.ungraded_narrowings),
        "narrowest": [float(f"{value:.4g}") for value in narrowest],
    }
