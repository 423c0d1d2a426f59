"""One DICOM series as a volume. Messages hold numbers from the headers, never their text."""

import logging
import math
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vesselseg.errors import InputError
from vesselseg.geometry.grid import Grid
from vesselseg.io.alignment import TOLERANCE
from vesselseg.io.files import naming, printable
from vesselseg.io.formats.headers import CUT_OFF, NOT_GREY, check_room, corner_shifts, make_grid
from vesselseg.io.formats.itk import grid_of, reader_for, voxels_of
from vesselseg.io.formats.names import FORMAT_NAMES, is_dicom
from vesselseg.io.voxels import working_dtype

logger = logging.getLogger(__name__)

_SERIES, _SERIES_NUMBER, _POSITION, _BITS = "0020|000e", "0020|0011", "0020|0032", "0028|0100"
_MOST_SCOUT_SLICES = 3
_PIXEL_DATA = re.compile(rb"\xe0\x7f\x10\x00(?:O[BW]\0\0)?(....)", re.DOTALL)  # the tag, and its length
_END_MARK = b"\xfe\xff\xdd\xe0\0\0\0\0"
_BEST_CODEC_RATIO = 100  # times deflate's: JPEG-LS and JPEG 2000 shrink an empty slice to a few bytes


@dataclass(frozen=True)
class _Image:
    """One file: a slice, or a whole multi-frame volume."""

    path: Path
    grid: Grid
    series: str
    series_number: str
    is_placed: bool
    is_grey: bool
    is_whole: bool


def read_grid(path: Path) -> Grid:
    return _stack(path)[1]


def read(path: Path) -> tuple[np.ndarray, Grid]:
    """The voxels with each slice's own rescaling applied, and their grid, which a gantry tilt shears."""
    images, grid = _stack(path)
    first = _voxels(images[0])
    if len(images) == 1:
        return first, grid
    voxels = np.empty(grid.shape, working_dtype(first.dtype), order="F")
    for index, image in enumerate(images):
        plane = _voxels(image) if index else first
        voxels = voxels.astype(working_dtype(np.promote_types(voxels.dtype, plane.dtype)), copy=False)
        voxels[:, :, index] = plane[:, :, 0]
    return voxels, grid


def _stack(path: Path) -> tuple[list[_Image], Grid]:
    images = _main_series(_images_in(path), path) if path.is_dir() else [_header(path)]
    if not all(image.is_grey for image in images):
        raise InputError(NOT_GREY)
    first = images[0].grid
    if len(images) == 1:
        if first.shape[2] == 1:
            raise InputError("This is a single DICOM slice. Give the folder that holds the whole series.")
        return images, first
    if any(image.grid.shape[2] > 1 for image in images):
        raise InputError(f"The series holds {len(images)} multi-frame files. Keep the one to be read.")
    if not all(image.is_placed for image in images):
        raise InputError("The slices have no ImagePositionPatient. Export the original series.")
    normal = first.affine[:3, 2] / first.spacing[2]
    images.sort(key=lambda image: image.grid.affine[:3, 3] @ normal)
    origins = np.array([image.grid.affine[:3, 3] for image in images])
    _check_even_steps(origins, np.diff(origins @ normal), min(first.spacing[:2]))
    affine = images[0].grid.affine.copy()
    affine[:3, 2] = (origins[-1] - origins[0]) / (len(images) - 1)
    return images, make_grid((*first.shape[:2], len(images)), affine)


def _check_even_steps(origins: np.ndarray, steps: np.ndarray, pixel: float) -> None:
    if repeats := np.count_nonzero(steps < 0.01 * pixel):
        raise InputError(
            f"{repeats} slices lie where another does: the series holds several phases, echoes or copies. "
            "Keep one in the folder, or convert it with dcm2niix."
        )
    strays = np.linalg.norm(origins - np.linspace(origins[0], origins[-1], len(origins)), axis=1)
    if strays.max() > TOLERANCE * max(steps.min(), pixel):
        raise InputError(
            f"Slices are missing or unevenly spaced: steps go from {steps.min():.4g} to {steps.max():.4g} "
            f"mm, the widest after slice {steps.argmax() + 1} of {len(origins)}. Export the whole series "
            "again, or resample it with dcm2niix."
        )


def _images_in(folder: Path) -> list[_Image]:
    files = [
        file
        for file in sorted(folder.rglob("*"))
        if not any(part.startswith(".") for part in file.relative_to(folder).parts) and is_dicom(file)
    ]
    images = []
    for file in files:
        try:
            with naming(file.name):
                images.append(_header(file))
        except InputError:
            if not _is_document(file):
                raise
    if not images:
        raise InputError(f"This folder holds no DICOM images. Give one scan: {FORMAT_NAMES}.")
    return images


def _is_document(file: Path) -> bool:
    """Whether the SOP class is a report, a presentation state, a PDF, raw data or a vendor's own."""
    with file.open("rb") as stream:
        start = stream.read(512)
    kinds = (b"88.", b"11.", b"104.", b"66", b"481.3", b"481.5", b"9.")
    storage = b"1.2.840.10008.5.1.4.1.1."
    return len(start) == 512 and (storage not in start or any(storage + kind in start for kind in kinds))


def _header(path: Path) -> _Image:
    content = path.read_bytes()
    _check_end_mark(content)
    with reader_for(path, "GDCMImageIO") as reader:
        reader.ReadImageInformation()
        tags = {
            tag: reader.GetMetaData(tag).strip() if reader.HasMetaDataKey(tag) else ""
            for tag in (_SERIES, _SERIES_NUMBER, _POSITION, _BITS)
        }
        grid, is_grey = grid_of(reader), reader.GetNumberOfComponents() == 1
    check_room(math.prod(grid.shape) // _BEST_CODEC_RATIO, len(content), deflated=True)
    number = tags[_SERIES_NUMBER] if tags[_SERIES_NUMBER].isdigit() else "?"
    is_whole = tags[_BITS].isdigit() and _is_whole(content, math.prod(grid.shape) * int(tags[_BITS]) // 8)
    return _Image(path, grid, tags[_SERIES], number, bool(tags[_POSITION]), is_grey, is_whole)


def _main_series(images: list[_Image], folder: Path) -> list[_Image]:
    """The one stack of like slices that is more than a scout or a screenshot."""
    by_series: dict[str, list[list[_Image]]] = defaultdict(list)
    for image in images:
        stacks = by_series[image.series]
        if stack := next((stack for stack in stacks if _are_alike(stack[0].grid, image.grid)), None):
            stack.append(image)
        else:
            stacks.append([image])
    stacks = [stack for series in by_series.values() for stack in series]
    volumes = [
        stack for stack in stacks if _slices(stack) > _MOST_SCOUT_SLICES and stack[0].is_grey
    ] or stacks
    if len(volumes) > 1:
        found = ", ".join(
            f"number {stack[0].series_number} ({_slices(stack)} slices)" for stack in volumes[:12]
        )
        raise InputError(f"It holds {len(volumes)} DICOM series: {found}. Put each in a folder of its own.")
    if others := len(images) - len(volumes[0]):
        message = "%s: Series %s is read. %d scouts or other single images are left out."
        logger.warning(message, printable(folder), volumes[0][0].series_number, others)
    return volumes[0]


def _slices(stack: list[_Image]) -> int:
    return sum(image.grid.shape[2] for image in stack)


def _are_alike(one: Grid, other: Grid) -> bool:
    """Whether two slices have the same size, pixel spacing and direction."""
    moved = other.affine.copy()
    moved[:, 2:] = one.affine[:, 2:]
    gap = np.abs(corner_shifts(one.shape, one.affine, moved)).max()
    return one.shape[:2] == other.shape[:2] and gap < TOLERANCE * min(one.spacing[:2])


def _voxels(image: _Image) -> np.ndarray:
    with naming(image.path.name), reader_for(image.path, "GDCMImageIO") as reader:
        if not image.is_whole:
            raise InputError(CUT_OFF)
        return voxels_of(reader.Execute())


def _pixel_data(content: bytes) -> list[tuple[int, int]]:
    """The start and the stated length of each element of pixel data. An icon has one too."""
    return [(found.end(), int.from_bytes(found[1], "little")) for found in _PIXEL_DATA.finditer(content)]


def _check_end_mark(content: bytes) -> None:
    """Compressed pixel data must reach its end mark, or GDCM may allocate gigabytes just for the header."""
    if any(
        length == 0xFFFFFFFF and content.find(_END_MARK, start) < 0 for start, length in _pixel_data(content)
    ):
        raise InputError(CUT_OFF)


def _is_whole(content: bytes, voxel_bytes: int) -> bool:
    """GDCM fills a cut-off file up with zeros."""
    lengths = (voxel_bytes, voxel_bytes + 1)
    return all(start + length <= len(content) for start, length in _pixel_data(content) if length in lengths)
