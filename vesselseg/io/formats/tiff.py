"""3D TIFF stacks. The voxel size comes from a JSON file beside them, else from ImageJ or OME metadata."""

import html
import logging
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import numpy as np
import tifffile
from pydantic import BaseModel, Field

from vesselseg.errors import InputError
from vesselseg.geometry.grid import Grid
from vesselseg.io.formats.headers import (
    CUT_OFF,
    LPS_TO_RAS,
    MM_PER_UNIT,
    NOT_GREY,
    Stored,
    check_room,
    make_grid,
    unit_named,
    volume_shape,
)
from vesselseg.io.formats.names import split_ending
from vesselseg.io.json_files import read_json
from vesselseg.io.voxels import working_dtype

# Else Python prints its complaints, which may quote a header.
logging.getLogger("tifffile").addHandler(logging.NullHandler())

_ROOM_KNOWN = (tifffile.COMPRESSION.NONE, tifffile.COMPRESSION.ADOBE_DEFLATE, tifffile.COMPRESSION.DEFLATE)
_Size = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Sidecar(BaseModel):
    """`spacing` is in the stack's own order (slice, row, column), as nnU-Net takes it."""

    spacing: tuple[_Size, _Size, _Size]
    unit: str = "mm"


def read_grid(path: Path) -> Grid:
    with _opened(path) as (file, _, shape):
        return _grid(path, file, shape, None)


def read(path: Path, *, like: Grid | None = None) -> tuple[np.ndarray, Grid]:
    """The voxels as (column, row, slice). A stack with no voxel size takes the grid `like`, if it fits."""
    with _opened(path) as (file, stack, shape):
        grid = _grid(path, file, shape, like)
        voxels = np.empty(shape[::-1], working_dtype(stack[0].dtype))
        if len(stack) == 1 and stack[0].dtype == voxels.dtype:
            return stack[0].asarray(out=voxels.reshape(stack[0].shape)).reshape(voxels.shape).T, grid
        planes = [page for series in stack for page in series]
        if len(planes) != len(voxels):
            return stack[0].asarray().reshape(voxels.shape).T, grid
        with np.errstate(over="ignore"):
            for index, plane in enumerate(planes):
                voxels[index] = plane.asarray()
        return voxels.T, grid


@contextmanager
def _opened(path: Path) -> Iterator[tuple[tifffile.TiffFile, list, tuple[int, ...]]]:
    """The file, the series that make up its stack, and the stack's shape as (column, row, slice)."""
    try:
        with tifffile.TiffFile(path) as file:
            _check_last_page(file)
            stack, shape = _stack(file)
            _check_whole(file, stack, shape)
            yield file, stack, shape
    except (InputError, OSError, MemoryError):
        raise
    except Exception as error:  # tifffile and its codecs raise many kinds
        if "imagecodecs" in str(error):
            raise InputError("Its compression needs a codec. Run `pip install imagecodecs`.") from None
        raise InputError("The TIFF is damaged or cut off. Export or copy it again.") from None


def _stack(file: tifffile.TiffFile) -> tuple[list, tuple[int, ...]]:
    stack, first = file.series, file.series[0]
    is_planes = file.is_shaped and first.axes == "SYX"  # how tifffile stores three or four slices by default
    if first.keyframe.photometric == tifffile.PHOTOMETRIC.RGB and "S" in first.axes and not is_planes:
        raise InputError(NOT_GREY)
    if len(stack) > 1:  # written slice by slice
        if any(series.ndim != 2 or series.shape != first.shape for series in stack):
            raise InputError(f"It holds {len(stack)} separate images. Save one stack per file.")
        return stack, volume_shape((*first.shape[::-1], len(stack)))
    if first.axes == "CYX" and first.shape[0] <= 4:
        raise InputError("This is a 2D image with several channels. Save one 3D stack per channel.")
    sizes = first.shape if first.ndim <= 3 else [size for size in first.shape if size > 1]
    return stack, volume_shape(sizes[::-1])


def _check_last_page(file: tifffile.TiffFile) -> None:
    """Each page points to the next, and the last to 0. tifffile takes a broken chain for a shorter stack."""
    file.filehandle.seek(file.pages.next_page_offset or 0)
    if file.filehandle.read(file.tiff.offsetsize) != bytes(file.tiff.offsetsize):
        raise InputError(CUT_OFF)


def _check_whole(file: tifffile.TiffFile, stack: list, shape: tuple[int, ...]) -> None:
    """tifffile reads what there is of a stack that is shorter than announced."""
    first, compression = stack[0], stack[0].keyframe.compression
    voxel_bytes = math.prod(shape) * first.keyframe.bitspersample // 8
    if compression in _ROOM_KNOWN:
        check_room(voxel_bytes, file.filehandle.size, deflated=compression != tifffile.COMPRESSION.NONE)
    announced = (file.imagej_metadata or {}).get("images", 0)
    if announced > shape[2] or any(page is None for page in first):
        raise InputError(CUT_OFF)


def _grid(path: Path, file: tifffile.TiffFile, shape: tuple[int, ...], like: Grid | None) -> Grid:
    stem = split_ending(path.name)[0]
    names = [path.with_name(f"{name}.json") for name in (stem, re.sub(r"_[0-9]{4}$", "", stem))]
    sidecar = next((read_json(name, Sidecar) for name in names if name.is_file()), None)
    if sidecar := sidecar or _imagej_spacing(file) or _ome_spacing(file):
        affine = LPS_TO_RAS @ np.diag([*sidecar.spacing[::-1], 1])  # as Slicer and ITK-SNAP place a TIFF
        return make_grid(shape, affine, Stored(unit_named(sidecar.unit)))
    if like is not None and tuple(like.shape) == shape:
        return like
    raise InputError(
        f"The TIFF has no voxel size. Put {names[stem.endswith('_0000')].name} beside it, holding "
        '{"spacing": [slice, row, column], "unit": "micron"}.'
    )


def _imagej_spacing(file: tifffile.TiffFile) -> Sidecar | None:
    metadata = file.imagej_metadata or {}
    unit = str(metadata.get("unit", "pixel"))
    if unit.startswith("pixel") or "XResolution" not in file.pages.first.tags:
        return None
    sizes = [1 / per_unit for per_unit in file.pages.first.resolution]
    units = [unit_named(str(metadata.get(key, unit))) for key in ("unit", "yunit", "zunit")]
    return _in_one_unit([*sizes, metadata.get("spacing", 1.0)], units)  # ImageJ leaves out a spacing of 1


def _ome_spacing(file: tifffile.TiffFile) -> Sidecar | None:
    given = dict(re.findall(r'PhysicalSize(\w+)="([^"]*)"', file.ome_metadata or ""))
    if not given.keys() >= set("XYZ"):
        return None
    units = [unit_named(html.unescape(given.get(f"{axis}Unit", "um"))) for axis in "XYZ"]
    return _in_one_unit([float(given[axis]) for axis in "XYZ"], units)


def _in_one_unit(sizes: list[float], units: list[str]) -> Sidecar:
    """From sizes and units along (column, row, slice)."""
    x, y, z = (
        abs(size) * (MM_PER_UNIT[unit] / MM_PER_UNIT[units[0]])
        for size, unit in zip(sizes, units, strict=True)
    )
    return Sidecar(spacing=(z, y, x), unit=units[0])
