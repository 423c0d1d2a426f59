"""The axes and planes of a TIFF stack, through tifffile."""

import logging
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from vesselseg.errors import InputError
from vesselseg.geometry.grid import Grid
from vesselseg.io.files import naming, printable
from vesselseg.io.formats.headers import (
    CUT_OFF,
    LPS_TO_RAS,
    MM_PER_UNIT,
    Stored,
    Wanted,
    check_room,
    make_grid,
    volume_shape,
)
from vesselseg.io.formats.tiff_calibration import (
    calibration_of,
    channel_names,
    read_sidecar,
    sidecar_paths,
    value_line,
)
from vesselseg.io.voxels import rescaled, stacked

logger = logging.getLogger(__name__)

_ROOM_KNOWN = (tifffile.COMPRESSION.NONE, tifffile.COMPRESSION.ADOBE_DEFLATE, tifffile.COMPRESSION.DEFLATE)
_DEPTH, _CHANNELS = "ZIQ", "CS"  # tifffile's letters; I and Q are axes that the file does not name
_SIDECAR = '{"spacing": [slice, row, column], "unit": "micron"}'
_IF_SLICES = (
    "If they are really slices, correct that in Fiji (Image > Properties), or put "
    '{} beside it, holding "axes": "ZYX".'
)


class Stack:
    """One series of `file`, or else one plane from each of its series or from each of `plane_files`."""

    def __init__(self, path: Path, stem: str, file: tifffile.TiffFile, plane_files: list[Path]) -> None:
        self._path, self._file, self._plane_files, self._series = path, file, plane_files, file.series[0]
        folder = (path.resolve() if path.name in ("", "..") else path).parent
        names = sidecar_paths(folder, stem)
        self._sidecar, self._sidecar_name = read_sidecar(names), names[stem.endswith("_0000")].name
        self._axes, self._sizes = self._series.axes, tuple(self._series.shape)
        if plane_files or len(file.series) > 1:
            if len(file.series) > 1 and any(one.ndim != 2 or one.shape != self._sizes for one in file.series):
                raise InputError(f"It holds {len(file.series)} separate images. Save one stack per file.")
            self._axes, self._sizes = f"Z{self._axes}", (len(plane_files or file.series), *self._sizes)
        elif len(self._axes) == 3 and (self._sidecar.axes or (file.is_shaped and self._axes == "SYX")):
            self._axes = "ZYX"  # tifffile by default stores three or four slices as colour planes
        self.shape = self._volume_shape()
        self._check_whole()

    def channel_index(self, wanted: Wanted) -> int:
        is_rgb = self._count("S") > 1 and self._series.keyframe.photometric == tifffile.PHOTOMETRIC.RGB
        names = ["red", "green", "blue"] if is_rgb else channel_names(self._file)
        return wanted.index_among(self._count(_CHANNELS), names, "RGB channels" if is_rgb else "channels")

    def grid(self, wanted: Wanted | None = None) -> Grid:
        """A TIFF holds no position, so it takes the wanted grid if all that it does hold agrees with that."""
        calibration, like = calibration_of(self._file, self._sidecar), wanted and wanted.grid
        if like and tuple(like.shape) == self.shape:
            known = calibration.sizes[: 3 - calibration.is_step_assumed] if calibration else ()
            in_mm = np.multiply(known, MM_PER_UNIT[calibration.unit] if calibration else 1)
            if np.allclose(in_mm, like.spacing[: len(known)], rtol=1e-3, atol=0):
                return like
        cure = f"Put {self._sidecar_name} beside it, holding {_SIDECAR}."
        if not calibration or (calibration.is_step_assumed and self._plane_files):
            raise InputError(
                f"The TIFF has no {'step between its planes' if calibration else 'voxel size'}. {cure}"
            )
        if calibration.is_step_assumed and wanted:
            message = "%s: It gives no step between slices, so %g %s is assumed. Is that wrong? %s"
            logger.warning(message, printable(self._path), calibration.sizes[2], calibration.unit, cure)
        affine = LPS_TO_RAS @ np.diag([*calibration.sizes, 1])  # as Slicer and ITK-SNAP place a TIFF
        return make_grid(self.shape, affine, Stored(calibration.unit))

    def voxels(self, channel: int) -> np.ndarray:
        line = value_line(self._file)
        if self._plane_files or len(self._file.series) > 1:
            planes = (rescaled(self._pick(plane, self._axes[1:], channel), *line) for plane in self._planes())
            return stacked(enumerate(planes), self.shape)
        axes, pages = self._axes[:-2], math.prod(self._sizes[:-2])
        if (
            self._count("C") > 1
            and self._axes.endswith("YX")
            and "S" not in axes
            and len(self._series) == pages
        ):
            keys = self._pick(np.arange(pages).reshape(self._sizes[:-2]), axes, channel)
            stored = self._file.asarray(key=keys.ravel().tolist(), series=0)  # other channels stay on disk
        else:
            stored = np.ascontiguousarray(self._pick(self._series.asarray(), self._axes, channel))
        stored = stored.reshape(self.shape[::-1])
        if line == (1, 0):
            return stored.T
        return stacked(enumerate(rescaled(plane, *line) for plane in stored), self.shape)

    def _count(self, letters: str) -> int:
        return math.prod(size for axis, size in zip(self._axes, self._sizes, strict=True) if axis in letters)

    def _pick(self, array: np.ndarray, axes: str, channel: int) -> np.ndarray:
        sizes = [size for axis, size in zip(axes, array.shape, strict=True) if axis in _CHANNELS]
        indices = iter(np.unravel_index(channel, sizes) if sizes else ())
        return array[tuple(next(indices) if axis in _CHANNELS else slice(None) for axis in axes)]

    def _volume_shape(self) -> tuple[int, ...]:
        axes = [one for one in zip(self._axes, self._sizes, strict=True) if one[0] not in _CHANNELS]
        cure, times, channels = (
            _IF_SLICES.format(self._sidecar_name),
            self._count("T"),
            self._count(_CHANNELS),
        )
        if self._count(_DEPTH) == 1:
            if times > 1:
                raise InputError(
                    f"This is a 2D film: the file says that its {times} planes are time points. {cure}"
                )
            if channels > 1 and "C" not in self._axes:
                raise InputError("This is a 2D RGB picture. Give a 3D stack.")
            if channels > 1:
                raise InputError(
                    f"This is a 2D image: the file says that its {channels} planes are channels. {cure}"
                )
            if others := [axis for axis, size in axes if size > 1 and axis not in "YX"]:
                name = tifffile.TIFF.AXES_NAMES.get(others[0], "something else")
                raise InputError(f"The file says that its third axis is {name}, not depth. {cure}")
        spatial = [size for axis, size in axes if size > 1 or axis in "YX"]
        return volume_shape((spatial if len(spatial) >= min(len(axes), 3) else [1, *spatial])[::-1])

    def _check_whole(self) -> None:
        """tifffile reads what there is of a stack that is shorter than announced."""
        series, file = self._series, self._file
        if missing := sum(page is None for page in series) if file.is_ome else 0:
            raise InputError(
                f"{missing} of its {len(series)} planes are missing: it is cut off, or other files of its "
                "stack are missing or renamed. Copy the whole stack again."
            )
        if series.keyframe.compression in _ROOM_KNOWN and not series.is_multifile:
            voxel_bytes = series.size * series.keyframe.bitspersample // 8
            is_deflated = series.keyframe.compression != tifffile.COMPRESSION.NONE
            check_room(voxel_bytes, file.filehandle.size, deflated=is_deflated)
        if (file.imagej_metadata or {}).get("images", 0) > math.prod(self._sizes) // self._count("YX"):
            raise InputError(CUT_OFF)

    def _planes(self) -> Iterator[np.ndarray]:
        if not self._plane_files:
            yield from (series.asarray() for series in self._file.series)
        for path in self._plane_files:
            with naming(path.name), _opened(path) as file:
                if len(file.pages) > 1 or file.pages.first.shape != self._series.keyframe.shape:
                    raise InputError(f"It is no single plane of the size of {self._plane_files[0].name}.")
                yield file.pages.first.asarray().reshape(self._sizes[1:])


@contextmanager
def open_stack(path: Path, stem: str, files: list[Path]) -> Iterator[Stack]:
    """The stack of the file or folder `path`, whose TIFF files are `files`."""
    with _opened(files[0]) as file:
        if not path.is_dir():
            yield Stack(path, stem, file, [])
        elif file.is_ome and len(file.series[0]) > 1:
            stack = Stack(path, stem, file, [])
            if others := {one.name for one in files} - _file_names(file):
                raise InputError(
                    f"{min(others)} is no part of the stack of {files[0].name}. Give each its own folder."
                )
            yield stack
        else:
            yield Stack(path, stem, file, _in_plane_order(files))


def is_plane(path: Path) -> bool:
    """Whether the file itself holds one 2D image."""
    try:
        with _opened(path) as file:
            if file.pages.is_multipage or file.pages.first.axes not in ("YX", "YXS"):
                return False
            return file.is_ome or file.series[0].shape == file.pages.first.shape
    except InputError:
        return False


def linked_files(path: Path) -> list[Path]:
    """All files of an OME-TIFF that is spread over several."""
    with _opened(path) as file:
        return [path.with_name(name) for name in _file_names(file)] if file.is_ome else []


def _file_names(file: tifffile.TiffFile) -> set[str]:
    pages: Any = file.series[0] if file.series[0].is_multifile else []
    return {file.filename, *(page.parent.filename for page in pages if page is not None)}


@contextmanager
def _opened(path: Path) -> Iterator[tifffile.TiffFile]:
    try:
        with tifffile.TiffFile(path) as file:
            # Each page points to the next, and the last to 0. tifffile takes a broken chain for its end.
            file.filehandle.seek(file.pages.next_page_offset or 0)
            if file.filehandle.read(file.tiff.offsetsize) != bytes(file.tiff.offsetsize):
                raise InputError(CUT_OFF)
            yield file
    except InputError, OSError, MemoryError:
        raise
    except Exception as error:  # tifffile and its codecs raise many kinds
        if "imagecodecs" in str(error):
            raise InputError("Its compression needs a codec. Run `pip install imagecodecs`.") from None
        raise InputError("The TIFF is damaged or cut off. Export or copy it again.") from None


def _in_plane_order(files: list[Path]) -> list[Path]:
    """By the one number in which their names differ."""
    parts = [re.split(r"([0-9]+)", file.name.lower()) for file in files]
    varying = [index for index, words in enumerate(zip(*parts, strict=False)) if len(set(words)) > 1]
    if len(set(map(len, parts))) > 1 or len(varying) != 1 or varying[0] % 2 == 0:
        raise InputError(
            f"Its TIFF files are 2D planes, but their names ({files[0].name} to {files[-1].name}) differ "
            "in more than one number. Give the planes of each stack and channel their own folder."
        )
    if axis := re.search(r"(?<![a-z])(?:(t|time)|c|ch|channel)[_-]?$", parts[0][varying[0] - 1]):
        raise InputError(
            f"The names of its 2D planes count {'time points' if axis[1] else 'channels'}: {files[0].name}. "
            "If they are really slices, rename them to z1, z2 and so on."
        )
    numbered = sorted((int(words[varying[0]]), file) for words, file in zip(parts, files, strict=True))
    step = min(second[0] - first[0] for first, second in pairwise(numbered))
    for (number, file), (following, next_file) in pairwise(numbered):
        if following - number != step or not step:
            fault = (
                "Planes are missing between {} and {}"
                if step
                else "Two planes have one number, near {} and {}"
            )
            raise InputError(f"{fault.format(file.name, next_file.name)}. Copy the whole stack again.")
    return [file for _, file in numbered]
