"""The cache: one uncompressed .npz per case, which training maps instead of reading."""

import logging
import struct
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vesselseg.io.files import atomic_path
from vesselseg.io.scans import Scan
from vesselseg.io.stamps import digest
from vesselseg.planners.fingerprint import CaseFingerprint
from vesselseg.planners.plan import Plan, Record
from vesselseg.preprocessing import targets
from vesselseg.preprocessing.prepare import prepare, target_shape

logger = logging.getLogger(__name__)

_VERSION = 1


class EntryInfo(Record):
    key: str
    spacing_mm: tuple[float, ...]
    round_trip: targets.RoundTrip | None = None


@dataclass(frozen=True)
class CachedCase:
    """Arrays mapped from disk. The last four are empty for an unlabelled case. Points are (N, 3)."""

    info: EntryInfo
    image: np.ndarray  # (channels, Z, Y, X), float16
    edges: np.ndarray
    codes: np.ndarray  # (Z, Y, X): see `targets`
    centreline: np.ndarray
    centreline_classes: np.ndarray
    annotated: np.ndarray


def entry_key(case: CaseFingerprint, plan: Plan) -> str:
    """Changes with the case's files, and with those parts of the plan that shape its entry."""
    settings = plan.preprocessing
    shape = target_shape(case.shape, case.spacing_mm, settings)
    return digest(_VERSION, case.source.content, shape, [one.model_dump() for one in settings.normalization])


def write_entry(
    path: Path, channels: Sequence[Scan], label_map: Scan | None, plan: Plan, key: str
) -> EntryInfo:
    prepared = prepare(channels, path.stem, plan.preprocessing)
    for doubt in prepared.doubts:
        logger.warning("%s: %s", path.stem, doubt)
    shape = prepared.volume.shape[1:]
    spacing = tuple((np.multiply(prepared.spacing, prepared.shape) / shape).tolist())
    codes, round_trip = np.zeros((0, 0, 0), np.uint8), None
    centreline = np.zeros((0, 3), np.intp)
    if label_map is not None:
        codes = targets.class_codes(prepared.layout.apply(label_map.voxels), plan.labels)
        codes, round_trip = targets.resample_codes(codes, shape)
        centreline = targets.mark_core(codes, spacing)
    arrays: dict[str, Any] = {
        "image": prepared.volume,
        "edges": targets.edge_points(prepared.volume[0]),
        "codes": codes,
        "centreline": centreline,
        "centreline_classes": codes[tuple(centreline.T)] & targets.CLASS_BITS,
        "annotated": targets.annotated_points(codes) if plan.labels.ignore else centreline[:0],
    }
    info = EntryInfo(key=key, spacing_mm=spacing, round_trip=round_trip)
    with atomic_path(path) as partial:
        np.savez(partial, info=np.frombuffer(info.model_dump_json().encode(), np.uint8), **arrays)
    return info


def open_entry(path: Path) -> CachedCase:
    """`np.load` cannot map the members of an .npz, but stored uncompressed they are plain .npy inside."""
    whole = np.asarray(np.memmap(path, mode="r"))
    arrays = {}
    with path.open("rb") as file:
        for member in zipfile.ZipFile(file).infolist():
            name_length, extra_length = struct.unpack_from("<HH", whole.data, member.header_offset + 26)
            file.seek(member.header_offset + 30 + name_length + extra_length)
            np.lib.format.read_magic(file)
            shape, fortran, dtype = np.lib.format.read_array_header_1_0(file)
            array = np.ndarray(shape, dtype, whole.data, file.tell(), order="F" if fortran else "C")
            arrays[member.filename.removesuffix(".npy")] = array
    return CachedCase(info=EntryInfo.model_validate_json(arrays.pop("info").tobytes()), **arrays)


def current_info(path: Path, key: str) -> EntryInfo | None:
    """None if the entry is missing, damaged or out of date."""
    try:
        info = open_entry(path).info
    except FileNotFoundError, zipfile.BadZipFile, ValueError, KeyError, TypeError:
        return None
    return info if info.key == key else None
