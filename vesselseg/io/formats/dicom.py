"""One DICOM series as a volume: a folder of slices, or a multi-frame file.

`dicom_frames` reads the files, and `dicom_series` chooses and places the slices. Messages hold numbers from
the headers, never their text.
"""

import logging
import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from vesselseg.errors import InputError
from vesselseg.geometry.grid import Grid
from vesselseg.io.files import naming, printable
from vesselseg.io.formats.headers import Wanted
from vesselseg.io.voxels import rescaled, stacked

if TYPE_CHECKING:
    from vesselseg.io.formats.dicom_series import Series

logger = logging.getLogger(__name__)

NAME = "DICOM"
ENDINGS: tuple[str, ...] = ()  # a file is usually one slice, so it is no case of its own

_FILES_SNIFFED = 50


def claims(path: Path) -> bool:
    if not path.is_dir():
        return _is_dicom(path)
    others = (".nii", ".gz", ".nrrd", ".mha", ".tif", ".tiff", ".json", ".png", ".jpg")
    files = (file for file in path.iterdir() if file.suffix.lower() not in others and file.is_file())
    return any(map(_is_dicom, islice(files, _FILES_SNIFFED)))


def files_of(path: Path) -> list[Path]:
    return sorted(path.rglob("*")) if path.is_dir() else [path]


def series_files(path: Path) -> list[Path]:
    """The files that `read` takes its slices from, in the order of the slices, each file once."""
    with naming(path):
        return list(dict.fromkeys(frame.file.path for frame in _series(path).frames))


def read_grid(path: Path) -> Grid:
    return _series(path).grid


def read(path: Path, wanted: Wanted) -> tuple[np.ndarray, Grid]:
    """The voxels with each slice's own rescaling applied, and their grid, which a gantry tilt shears."""
    from vesselseg.io.formats.dicom_frames import stored_planes

    wanted.index_among(1)
    series = _series(path)
    if series.left_out:
        message = "%s: Series %s is read. Images left out as scouts, projections or screenshots: %d."
        logger.warning(message, printable(path), series.frames[0].file.series_number, series.left_out)
    planes = (
        (index, rescaled(plane, series.frames[index].slope, series.frames[index].intercept))
        for index, plane in stored_planes(series.frames)
    )
    return stacked(planes, series.grid.shape), series.grid


def _series(path: Path) -> Series:
    from vesselseg.io.formats.dicom_frames import read_frames
    from vesselseg.io.formats.dicom_series import main_series

    if not path.is_dir():
        frames = read_frames(path)
    else:
        frames = []
        for file in _dicom_files(path):
            with naming(file.relative_to(path)):
                frames += read_frames(file)
    if not frames:
        raise InputError("It holds no DICOM images. Give one scan: a file, or the folder of its slices.")
    return main_series(frames, path)


def _dicom_files(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from filter(_is_dicom, (Path(parent, name) for name in sorted(names)))


def _is_dicom(file: Path) -> bool:
    if file.name.startswith(".") or file.name.upper() == "DICOMDIR" or not file.is_file():
        return False
    if file.suffix.lower() in (".dcm", ".ima"):
        return True
    with file.open("rb") as stream:
        start = stream.read(512)
    # A file with no preamble starts with group 2 or 8, and soon names its class.
    return start[128:132] == b"DICM" or (start[:2] in (b"\2\0", b"\10\0") and b"1.2.840.10008." in start)
