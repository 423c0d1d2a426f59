"""Voxel arrays, worked through in pieces so that no temporary is as large as a scan."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, BinaryIO

import numpy as np
from isal import igzip, isal_zlib

from vesselseg.errors import InputError
from vesselseg.io.files import printable
from vesselseg.io.formats.headers import CUT_OFF, NOT_GREY

logger = logging.getLogger(__name__)

PIECE = 2**18  # voxels; a piece and its temporaries stay in the CPU's cache
_SLAB_BYTES = 2**22
_DAMAGED_STREAM: Any = (igzip.BadGzipFile, isal_zlib.error)
MOST_SURPLUS_BYTES = 2**26  # in a file, before its voxels or after them
SURPLUS = "The file holds far more data than its header describes. Export the scan again."


def working_dtype(stored: np.dtype) -> np.dtype:
    """Integers of up to 32 bits stay as they are, in native byte order. Other numbers become float32."""
    if stored.kind not in "biuf":
        raise InputError(NOT_GREY)
    if stored.kind == "b":
        return np.dtype(np.uint8)
    return stored.newbyteorder("=") if stored.kind in "iu" and stored.itemsize <= 4 else np.dtype(np.float32)


def pieces(voxels: np.ndarray) -> Iterator[np.ndarray]:
    """Flat pieces in memory order. Those of a contiguous array, however transposed, are views."""
    flat = voxels.ravel(order="K")
    return (flat[start : start + PIECE] for start in range(0, flat.size, PIECE))


def finite_voxels(
    voxels: np.ndarray, source: object, *, ours: bool = True
) -> tuple[np.ndarray, np.ndarray | None]:
    """`voxels` in their working dtype, with the lowest finite value for NaN and infinity, and their places.

    An array that is not `ours` is never changed.
    """
    with np.errstate(over="ignore"):
        voxels = voxels.astype(working_dtype(voxels.dtype), copy=False)
    if voxels.dtype.kind != "f" or all(np.isfinite(piece).all() for piece in pieces(voxels)):
        return voxels, None
    if not ours:
        voxels = voxels.copy(order="K")
    lowest = min(piece.min(where=np.isfinite(piece), initial=np.inf) for piece in pieces(voxels))
    if np.isinf(lowest):
        raise InputError("Every voxel is NaN or infinite. Export the scan again.")
    missing = np.isfinite(voxels)
    np.logical_not(missing, out=missing)
    np.copyto(voxels, lowest, where=missing)
    count = np.count_nonzero(missing)
    logger.warning("%s: %d voxels are NaN or infinite, and count as background.", printable(source), count)
    return voxels, missing


def write_voxels(
    file: BinaryIO, voxels: np.ndarray, dtype: np.dtype, *, zipped: bool, header: bytes = b""
) -> None:
    """Write `header`, then 3D or 4D `voxels` in Fortran order. The same voxels give the same bytes."""
    slices = max(1, _SLAB_BYTES // (voxels[:, :, 0].size * dtype.itemsize))
    with igzip.IGzipFile("", "wb", 1, file, mtime=0) if zipped else nullcontext(file) as stream:
        stream.write(header)
        for volume in voxels.T if voxels.ndim == 4 else [voxels.T]:
            for start in range(0, len(volume), slices):
                stream.write(np.ascontiguousarray(volume[start : start + slices], dtype).data.cast("B"))


@contextmanager
def naming_stream_faults() -> Iterator[None]:
    """Turn the errors of a gzip or zlib stream into their causes."""
    try:
        yield
    except EOFError:
        raise InputError(CUT_OFF) from None
    except _DAMAGED_STREAM:
        raise InputError(
            "The compressed data is damaged or fails its checksum. Copy or download the file again."
        ) from None


def rescaled(plane: np.ndarray, slope: float, intercept: float) -> np.ndarray:
    """`slope * plane + intercept`: in 16 bits if the values are whole and fit, as CT's do, else float32."""
    if (slope, intercept) == (1, 0):
        return plane
    is_whole = plane.dtype.kind in "iu" and slope == 1 and intercept % 1 == 0
    if is_whole and -(2**15) <= int(plane.min()) + intercept <= int(plane.max()) + intercept < 2**15:
        return plane.astype(np.int16) + np.int64(intercept).astype(np.int16)  # what wraps round comes back
    return (plane * np.float64(slope) + intercept).astype(np.float32)


def stacked(planes: Iterable[tuple[int, np.ndarray]], shape: tuple[int, ...]) -> np.ndarray:
    """A volume (column, row, slice) from each slice's index and its values (row, column), of any dtypes."""
    voxels = np.empty(0)
    with np.errstate(over="ignore"):
        for index, plane in planes:
            if not voxels.size:
                voxels = np.zeros(shape[::-1], working_dtype(plane.dtype))
            voxels = voxels.astype(working_dtype(np.promote_types(voxels.dtype, plane.dtype)), copy=False)
            voxels[index] = plane
    return voxels.T
