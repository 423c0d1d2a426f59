"""NIfTI-1 and -2. nibabel interprets the header, and the voxels are streamed.

nibabel's own reading stops before the gzip checksum, and takes twice as long (benchmarks/reading.py).
"""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import numpy as np
from isal import igzip
from nibabel.nifti1 import Nifti1Header
from nibabel.nifti2 import Nifti2Header
from nibabel.spatialimages import HeaderDataError

from vesselseg.errors import InputError
from vesselseg.geometry.grid import Grid
from vesselseg.io.files import PathLike, atomic_path, printable
from vesselseg.io.formats.headers import (
    CUT_OFF,
    DAMAGED,
    MM_PER_UNIT,
    Stored,
    Wanted,
    check_room,
    corner_shifts,
    make_grid,
    spans_space,
)
from vesselseg.io.voxels import (
    MOST_SURPLUS_BYTES,
    SURPLUS,
    naming_stream_faults,
    pieces,
    working_dtype,
    write_voxels,
)

logger = logging.getLogger(__name__)

NAME = "NIfTI"
ENDINGS: tuple[str, ...] = (".nii.gz", ".nii")

# All that a written file takes over from its source. Descriptions and extensions may hold patient text.
_GEOMETRY_FIELDS = (
    *("pixdim", "xyzt_units", "qform_code", "sform_code", "srow_x", "srow_y", "srow_z"),
    *("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
)
_UNIT_CODES = {1: "meter", 2: "mm", 3: "micron"}


def claims(path: Path) -> bool:
    return False


def files_of(path: Path) -> list[Path]:
    return [path]


def read_grid(path: Path) -> Grid:
    with _opened(path) as (_, header):
        return grid_of(header, any_channels=True)


def read(path: Path, wanted: Wanted) -> tuple[np.ndarray, Grid]:
    """The voxels, Fortran-ordered and with slope and intercept applied, and their grid."""
    with _opened(path) as (stream, header):
        grid, volumes = grid_of(header, any_channels=True), _count_volumes(header)
        channel = wanted.index_among(volumes)
        _warn_if_forms_disagree(header, grid, path)
        stream.read(_voxel_offset(header) - header.sizeof_hdr)
        stored, (slope, intercept) = header.get_data_dtype(), _scaling(header)
        _skip(stream, channel * math.prod(grid.shape) * stored.itemsize)
        if slope == 1 and intercept % 1 == 0 and stored.kind in "iu" and stored.itemsize == 2:
            voxels = _shifted(_read_voxels(stream, grid, stored), int(intercept))
        else:
            voxels = _read_voxels(stream, grid, stored, slope, intercept)
        _skip(stream, (volumes - channel - 1) * math.prod(grid.shape) * stored.itemsize)
        if stream.read(1) and len(stream.read(MOST_SURPLUS_BYTES)) == MOST_SURPLUS_BYTES:
            raise InputError(SURPLUS)
    return voxels, grid


def grid_of(header: Nifti1Header, *, any_channels: bool = False) -> Grid:
    """The grid by the sform, else the qform, else the voxel sizes alone. Further axes need `any_channels`."""
    geometry = type(header)()
    for name in _GEOMETRY_FIELDS:
        geometry[name] = header[name]
    unit = _UNIT_CODES.get(int(header["xyzt_units"]) % 8, "unknown")
    forms, sizes = _forms(header), header["dim"][1 : header["dim"][0] + 1]
    affine = forms[0] if forms else np.diag([*np.abs(header["pixdim"][1:4]), 1])
    is_film = len(sizes) > 3 and sizes[2] == 1  # its time points are no channels to pick from
    sizes = sizes[:3] if any_channels and not is_film and sizes.min() > 0 else sizes
    return make_grid(sizes, affine, Stored(unit, geometry, is_placed=bool(forms)))


def write_nifti(path: PathLike, voxels: np.ndarray, grid: Grid, *, scale: float | None = None) -> None:
    """Write `voxels` (i, j, k) or (i, j, k, n) with the geometry fields and unit of the grid's source.

    Readers multiply the stored values by `scale`. Fortran-ordered voxels are written without a copy.
    """
    if voxels.shape[:3] != tuple(grid.shape) or voxels.ndim > 4:
        raise ValueError(f"Voxels of shape {voxels.shape} do not fit a grid of shape {grid.shape}.")
    path = Path(path)
    voxels = voxels.view(np.uint8) if voxels.dtype == bool else voxels
    dtype = np.dtype(np.float32) if voxels.dtype == np.float16 else voxels.dtype.newbyteorder("=")
    header = _header_for(grid)
    header["dim"] = [voxels.ndim, *voxels.shape, *[1] * (7 - voxels.ndim)]
    header["pixdim"][4:] = 1
    header.set_data_dtype(dtype)
    header.set_slope_inter(scale or 1, 0)
    header.set_data_offset(header.single_vox_offset)
    with atomic_path(path) as partial, partial.open("wb") as file:
        zipped = path.suffix.lower() == ".gz"
        write_voxels(file, voxels, dtype, zipped=zipped, header=header.binaryblock + bytes(4))


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Nifti1Header]]:
    """A stream that stands after the header, and that header. The content says whether it is zipped."""
    with path.open("rb") as file, naming_stream_faults():
        zipped = file.peek(2)[:2] == b"\x1f\x8b"
        with igzip.IGzipFile(fileobj=file, mode="rb") if zipped else nullcontext(file) as stream:
            header = _read_header(stream)
            voxels = math.prod(grid_of(header, any_channels=True).shape) * _count_volumes(header)
            voxel_bytes = voxels * header.get_data_dtype().itemsize
            check_room(_voxel_offset(header) + voxel_bytes, path.stat().st_size, deflated=zipped)
            yield stream, header


def _count_volumes(header: Nifti1Header) -> int:
    return math.prod(header["dim"][4 : header["dim"][0] + 1].tolist())


def _skip(stream: Any, count: int) -> None:
    while count:
        if not (read := len(stream.read(min(count, 2**22)))):
            raise InputError(CUT_OFF)
        count -= read


def _read_voxels(
    stream: Any, grid: Grid, stored: np.dtype, slope: float = 1, intercept: float = 0
) -> np.ndarray:
    scaled = (slope, intercept) != (1, 0)
    voxels = np.empty(grid.shape, np.float32 if scaled else working_dtype(stored), order="F")
    for piece in pieces(voxels):
        content = stream.read(piece.size * stored.itemsize)
        if len(content) < piece.size * stored.itemsize:
            raise InputError(CUT_OFF)
        values = np.frombuffer(content, stored)
        with np.errstate(over="ignore", invalid="ignore"):
            if scaled:
                values = values * np.float64(slope)
                values += intercept
            piece[:] = values
    return voxels


def _shifted(voxels: np.ndarray, intercept: int) -> np.ndarray:
    """16-bit voxels plus a whole number, as CT is stored. They stay in their memory if the sums fit."""
    if not intercept:
        return voxels
    if not -(2**15) <= int(voxels.min()) + intercept <= int(voxels.max()) + intercept < 2**15:
        return np.add(voxels, float(intercept), dtype=np.float32)
    shifted = voxels.view(np.int16)
    shifted += np.int64(intercept).astype(np.int16)  # what wraps round here comes back
    return shifted


def _read_header(stream: Any) -> Nifti1Header:
    start = stream.read(4)
    for kind in (Nifti1Header, Nifti2Header):
        for endianness in "<>":
            if start == np.array(kind.sizeof_hdr, f"{endianness}i4").tobytes():
                block = start + stream.read(kind.sizeof_hdr - 4)
                if len(block) < kind.sizeof_hdr:
                    raise InputError(CUT_OFF)
                return _checked(kind(block, endianness, check=False))
    raise InputError("The content is not NIfTI. Give the file the ending of its true format, or convert it.")


def _checked(header: Nifti1Header) -> Nifti1Header:
    try:
        dtype = header.get_data_dtype()
    except KeyError:
        raise InputError(DAMAGED) from None
    if not (dtype.itemsize and 1 <= header["dim"][0] <= 7 and 0 <= header["vox_offset"] < MOST_SURPLUS_BYTES):
        raise InputError(DAMAGED)
    working_dtype(dtype)
    return header


def _voxel_offset(header: Nifti1Header) -> int:
    return max(int(header["vox_offset"]), header.single_vox_offset)


def _scaling(header: Nifti1Header) -> tuple[float, float]:
    slope, intercept = float(header["scl_slope"]), float(header["scl_inter"])
    if slope == 0 or not math.isfinite(slope):
        return 1, 0
    return slope, intercept if math.isfinite(intercept) else 0


@np.errstate(all="ignore")
def _forms(header: Nifti1Header) -> list[np.ndarray]:
    """The sform and the qform, as far as they are set and usable."""
    forms = [header.get_sform()] if header["sform_code"] > 0 else []
    if header["qform_code"] > 0:
        tidy = type(header)(header.binaryblock, header.endianness, check=False)
        tidy["pixdim"][:4] = [-1 if header["pixdim"][0] < 0 else 1, *np.abs(header["pixdim"][1:4])]
        with suppress(ValueError, HeaderDataError):  # not a rotation
            forms.append(tidy.get_qform())
    return [form for form in forms if spans_space(form)]


def _warn_if_forms_disagree(header: Nifti1Header, grid: Grid, path: Path) -> None:
    forms = _forms(header)
    if len(forms) == 2:
        gap = np.abs(corner_shifts(grid.shape, np.linalg.solve(*forms), np.eye(4))).max()
        if gap > 0.5:
            message = "%s: The sform and the qform disagree by %.1f voxels. The sform is used."
            logger.warning(message, printable(path), gap)
            return
    unit = grid.stored.unit.replace("unknown", "mm")
    used, stated = np.divide(grid.spacing, MM_PER_UNIT[unit]), np.abs(header["pixdim"][1:4])
    heights = abs(np.linalg.det(grid.affine[:3, :3])) / MM_PER_UNIT[unit] ** 3 / used.prod() * used
    # Under a gantry tilt, pixdim may hold the distance between the slices' planes.
    agrees = np.isclose(stated, used, rtol=0.01, atol=0) | np.isclose(stated, heights, rtol=0.01, atol=0)
    if stated.min() > 0 and not agrees.all():
        logger.warning(
            "%s: The sform gives voxels of %s %s, but pixdim gives %s %s. The sform is used, whereas ITK and "
            "3D Slicer may use pixdim. If the sform is wrong, correct it or set sform_code to 0.",
            printable(path),
            *(part for sizes in (used, stated) for part in ("×".join(f"{one:.4g}" for one in sizes), unit)),
        )


def _header_for(grid: Grid) -> Nifti1Header:
    """A fresh header that holds only geometry."""
    stored = grid.stored or Stored()
    if stored.nifti_header is not None and max(grid.shape) <= np.iinfo(stored.nifti_header["dim"].dtype).max:
        header = type(stored.nifti_header)(stored.nifti_header.binaryblock, check=False)
        header["dim"][:4] = [3, *grid.shape]
        if np.array_equal(grid_of(header).affine, grid.affine):  # else the grid was changed since
            return header
    header = Nifti1Header() if max(grid.shape) < 2**15 else Nifti2Header()
    unit = {"nm": "micron", "cm": "mm"}.get(stored.unit, stored.unit)
    affine = np.array(grid.affine, dtype=float)
    affine[:3] /= MM_PER_UNIT[unit]
    header.set_xyzt_units(unit)
    header.set_sform(affine, "scanner")
    header.set_qform(affine, "scanner")
    if np.abs(corner_shifts(grid.shape, np.linalg.solve(affine, header.get_qform()), np.eye(4))).max() > 0.1:
        header["qform_code"] = 0  # a qform cannot hold a shear
    return header
