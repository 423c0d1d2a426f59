"""3D Slicer's .mrk.json: points and curves in patient coordinates."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from vesselseg.io.files import write_text

_SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/Resources/Schema/"
    "markups-schema-v1.0.0.json#"
)


def markup(kind: str, name: str, places: np.ndarray, labels: list[Any]) -> dict[str, Any]:
    """A "Fiducial" list or a "Curve" through `places` (N, 3), which are RAS+ in mm."""
    positions = (places * (-1, -1, 1)).round(7).tolist()
    return {
        "type": kind,
        "name": name,
        "coordinateSystem": "LPS",
        "coordinateUnits": "mm",
        "locked": True,
        "controlPoints": [
            {"id": str(number), "label": str(label), "position": position, "positionStatus": "defined"}
            for number, (label, position) in enumerate(zip(labels, positions, strict=True), 1)
        ],
        "display": {"glyphScale": 1.5 if kind == "Fiducial" else 0.5, "propertiesLabelVisibility": False},
    }


def save_markups(path: Path, markups: list[dict[str, Any]]) -> None:
    """On one line: indenting takes Python's json module off its fast path, and a tree has many points."""
    write_text(path, json.dumps({"@schema": _SCHEMA, "markups": markups}, allow_nan=False))
