"""What the page is sent: a case's description, its grey values, and changes to its mask."""

import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from vesselseg.annotation.editor.actions import LARGEST_BRUSH
from vesselseg.annotation.editor.history import Step
from vesselseg.annotation.editor.session import Session
from vesselseg.annotation.editor.volume import Volume
from vesselseg.io.files import printable
from vesselseg.io.modality import guess_modality, is_ct
from vesselseg.report.packing import describe_grid
from vesselseg.report.scene import Window, class_colour, to_grey

_CT_RANGE = (-200, 820)  # Hounsfield units, at 4 to a grey level; dense contrast widens it
_IGNORE_COLOUR = "#808080"


def whole_case(session: Session) -> bytes:
    """The case's description, and all its marked voxels."""
    volume, labels = session.volume, session.case.labels
    names = [(name, value) for name, value in labels.names.items() if value]
    window = _grey_range(volume)
    about = describe_grid(session.grid) | {
        "legend": {
            code: [name, _IGNORE_COLOUR if value == labels.ignore else class_colour(value), value]
            for code, (name, value) in enumerate(names, 1)
        },
        "unseen": next((code for code, (_, value) in enumerate(names, 1) if value == labels.ignore), -1),
        "dark": volume.polarity < 0,
        "levels": _first_levels(volume, window),
        "hasProbabilities": volume.probability is not None,
        "largestBrush": LARGEST_BRUSH,
        "file": printable(session.case.target),
        "notice": printable(session.case.notice),
    }
    keys = np.flatnonzero(volume.mask != 0)
    return _message(session, about, keys)


def greys(volume: Volume) -> bytes:
    """The scan as one byte for each voxel."""
    window = _grey_range(volume)
    return b"".join(to_grey(plane, window).data for plane in volume.scan)


def changes(session: Session, steps: Sequence[Step], level: float | None, notice: str) -> bytes:
    """The voxels that some steps have changed, and what the last one did."""
    last = steps[-1] if steps else Step("")
    added, removed = (int(np.count_nonzero(values == 0)) for values in (last.before, last.after))
    about: dict[str, Any] = {
        "added": added,
        "removed": removed,
        "reclassified": len(last.keys) - added - removed,
    }
    about |= {
        "notice": printable(notice),
        "level": level if level is not None and math.isfinite(level) else None,
    }
    return _message(session, about, np.concatenate([np.zeros(0, np.uint32), *(step.keys for step in steps)]))


def _message(session: Session, about: dict[str, Any], keys: np.ndarray) -> bytes:
    """The length of a JSON text as four bytes; that text; then keys as four bytes each, and their codes."""
    history, case = session.history, session.case
    about |= {
        "revision": history.revision,
        "canUndo": bool(history.done),
        "canRedo": bool(history.undone),
        "boxes": history.boxes,
        "hasRegion": session.source.accepts_parts and (bool(history.boxes) or case.has_checked_region),
    }
    text = json.dumps(about).encode()
    text += b" " * (-len(text) % 4)
    values = list(case.labels.names.values())
    codes = np.zeros(max(values) + 1, np.uint8)
    codes[values] = range(len(values))
    parts = [keys.astype("<u4").data, codes.take(session.volume.mask.take(keys)).data]
    return b"".join([len(text).to_bytes(4, "little"), text, *parts])


def _grey_range(volume: Volume) -> Window:
    """The scan values that become the greys 0 and 255. Vessels are too rare to count among all voxels."""
    vessels = volume.samples[0]
    if is_ct(volume.modality or guess_modality(volume.scan) or ""):
        contrast = float(np.percentile(vessels, 90)) if len(vessels) else 0
        return _CT_RANGE[0], max(_CT_RANGE[1], 2 * contrast)  # with room above for calcium
    everywhere = volume.scan[tuple(slice(None, None, max(size // 64, 1)) for size in volume.shape)]
    ranges = [np.percentile(everywhere, [0.5, 99.95])]
    if len(vessels):
        ranges.append(np.percentile(vessels, [5, 95]))
    return float(np.min(ranges)), float(np.max(ranges))


def _first_levels(volume: Volume, window: Window) -> list[int]:
    """The greys that are first shown as black and white, so that faint vessels stand out of their tissue."""
    inside, around = (to_grey(values, window) for values in volume.samples)
    if not len(around):
        return [0, 255]
    tissue, vessel = float(np.median(around)), float(np.percentile(inside, 50 + 45 * volume.polarity))
    contrast = volume.polarity * max(abs(vessel - tissue), 10)
    return sorted(int(np.clip(level, 0, 255)) for level in (tissue - 1.2 * contrast, tissue + 1.6 * contrast))
