"""What a DICOM file says about each of its frames, and their pixels, through pydicom."""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.pixels import iter_pixels

from vesselseg.errors import InputError
from vesselseg.io.files import naming
from vesselseg.io.formats import itk
from vesselseg.io.formats.headers import CUT_OFF, DAMAGED, check_limits, check_room

warnings.filterwarnings("ignore", module=r"pydicom\.")  # they quote headers, which hold patients' names

_PIXEL_KEYWORDS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_PIXEL_FORMAT = (
    *("Rows", "Columns", "NumberOfFrames", "SamplesPerPixel"),
    *("BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation"),
)
_BEST_CODEC_RATIO = 100  # times deflate's: JPEG-LS and JPEG 2000 shrink an empty slice to a few bytes
_NO_SLICE = re.compile(r"PROJECTION|LOCALIZER|SCREEN|(?<![A-Z])(MIP|MINIP|PJN)(?![A-Z])")  # in ImageType
_NO_SCAN = re.compile(r"Secondary Capture|Segmentation|RT Dose")  # in the name of the SOP class
_FRAME_TYPES = ("MRImageFrameTypeSequence", "CTImageFrameTypeSequence", "XRay3DFrameTypeSequence")


@dataclass(frozen=True, eq=False)
class File:
    path: Path
    tags: Dataset  # the pixels stay on disk until they are asked for
    series: str
    series_number: str
    shape: tuple[int, int]  # columns, rows
    is_grey: bool
    is_film: bool


@dataclass(frozen=True, eq=False)
class Frame:
    """Lengths are in mm and in LPS, and None where the file does not give them."""

    file: File
    index: int
    position: np.ndarray | None  # (3,) of the first pixel
    directions: np.ndarray | None  # (2, 3) along a row, and down a column
    pixel_size: np.ndarray | None  # (2,) in the same order
    stated_step: float | None
    slope: float
    intercept: float
    is_accessory: bool  # a scout, projection, screenshot, segmentation or dose map


def read_frames(path: Path) -> list[Frame]:
    """The frames of an image file. A report or any other file without an image has none."""
    with _naming_faults():
        tags = pydicom.dcmread(path, force=True, defer_size=1024)
        kind = uid.UID(tags.file_meta.get("MediaStorageSOPClassUID") or tags.get("SOPClassUID") or "")
        if not any(keyword in tags for keyword in _PIXEL_KEYWORDS):
            if "Image Storage" in kind.name or not (kind and len(tags)):
                raise InputError(CUT_OFF if kind else DAMAGED)
            return []
        count, file = int(tags.get("NumberOfFrames") or 1), _file(path, tags)
        check_limits((*file.shape, count))
        check_room(count * tags.Rows * tags.Columns // _BEST_CODEC_RATIO, path.stat().st_size, deflated=True)
        shared = list(tags.get("SharedFunctionalGroupsSequence") or [])[:1]
        groups = [[group, *shared] for group in tags.get("PerFrameFunctionalGroupsSequence") or []]
        if groups and len(groups) != count:
            raise InputError(DAMAGED)
        is_scan = not _NO_SCAN.search(kind.name)
        return [
            _frame(file, index, own, is_scan=is_scan, is_plain_stack=count > 1 and not groups)
            for index, own in enumerate(groups or [shared] * count)
        ]


def stored_planes(frames: Sequence[Frame]) -> Iterator[tuple[int, np.ndarray]]:
    """The index in `frames` and the stored values (row, column) of each frame, one file at a time.

    MONOCHROME1 is about display only, so it changes no value.
    """
    places: dict[File, dict[int, int]] = defaultdict(dict)
    for place, frame in enumerate(frames):
        places[frame.file][frame.index] = place
    for file, by_index in places.items():
        with naming(file.path.name), _naming_faults():
            for index, plane in enumerate(_decoded(file.tags)):
                if index in by_index:
                    yield by_index.pop(index), plane
            if by_index:
                raise InputError(CUT_OFF)
        for keyword in _PIXEL_KEYWORDS:
            file.tags.pop(keyword, None)


@contextmanager
def _naming_faults() -> Iterator[None]:
    try:
        yield
    except InputError, MemoryError, PermissionError, FileNotFoundError:
        raise
    except Exception:  # pydicom raises many kinds, and may quote the header
        raise InputError("The DICOM file is damaged or cut off. Export or copy it again.") from None


def _file(path: Path, tags: Dataset) -> File:
    number = str(tags.get("SeriesNumber"))
    pointers = np.ravel(tags.get("FrameIncrementPointer") or [])
    return File(
        path,
        tags,
        series=str(tags.get("SeriesInstanceUID")),
        series_number=number if number.isdigit() else "?",
        shape=(int(tags.Columns), int(tags.Rows)),
        is_grey=tags.get("SamplesPerPixel", 1) == 1
        and tags.get("PhotometricInterpretation") != "PALETTE COLOR",
        is_film=any("FrameTime" in pydicom.datadict.keyword_for_tag(int(tag)) for tag in pointers),
    )


def _frame(file: File, index: int, groups: list[Dataset], *, is_scan: bool, is_plain_stack: bool) -> Frame:
    """A value comes from the frame's own functional group, else the shared one, else the file itself."""

    def value(sequence: str, keyword: str) -> Any:
        items = [item for group in groups for item in group.get(sequence) or []]
        found = (item.get(keyword) for item in (*items, file.tags))
        return next((one for one in found if one is not None and one != ""), None)

    def numbers(sequence: str, keyword: str, count: int) -> np.ndarray | None:
        given = value(sequence, keyword)
        values = np.array([] if given is None else given, float).ravel()
        return values if len(values) == count and np.isfinite(values).all() else None

    position = numbers("PlanePositionSequence", "ImagePositionPatient", 3)
    directions = numbers("PlaneOrientationSequence", "ImageOrientationPatient", 6)
    size = numbers("PixelMeasuresSequence", "PixelSpacing", 2)
    step = value("PixelMeasuresSequence", "SpacingBetweenSlices")
    if is_plain_stack:
        position, directions = _place_in_plain_stack(file, index, position, directions, step)
    step = step or value("PixelMeasuresSequence", "SliceThickness")
    types = [value(sequence, "FrameType") for sequence in _FRAME_TYPES if groups]
    image_type = next(filter(None, types), None) or file.tags.get("ImageType")
    return Frame(
        file,
        index,
        position,
        None if directions is None else directions.reshape(2, 3),
        size[::-1] if size is not None and size.min() > 0 else None,
        stated_step=abs(float(step)) if step else None,
        slope=float(value("PixelValueTransformationSequence", "RescaleSlope") or 1),
        intercept=float(value("PixelValueTransformationSequence", "RescaleIntercept") or 0),
        is_accessory=not is_scan or bool(_NO_SLICE.search(str(image_type).upper())),
    )


def _place_in_plain_stack(
    file: File, index: int, first: np.ndarray | None, directions: np.ndarray | None, step: Any
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """An older multi-frame file places only its first frame. The others follow along the normal."""
    offsets = file.tags.get("GridFrameOffsetVector") or file.tags.get("SliceLocationVector")
    if file.is_film or not (offsets or step):
        return None, directions
    directions = np.eye(3)[:2].ravel() if directions is None else directions
    offset = float(offsets[index]) - float(offsets[0]) if offsets else index * float(step)
    return (0 if first is None else first) + offset * np.cross(directions[:3], directions[3:]), directions


def _decoded(tags: Dataset) -> Iterator[np.ndarray]:
    if "TransferSyntaxUID" not in tags.file_meta:  # a file with no preamble
        is_implicit, is_little = tags.original_encoding
        explicit = uid.ExplicitVRLittleEndian if is_little else uid.ExplicitVRBigEndian
        tags.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if is_implicit else explicit
    syntax = tags.file_meta.TransferSyntaxUID
    if syntax == uid.RLELossless or not syntax.is_compressed:
        return iter_pixels(tags, raw=True, allow_excess_frames=False)
    # pydicom needs plug-ins for JPEG, and SimpleITK brings GDCM's codecs. It gets the pixels alone, or it
    # would rescale and invert them.
    bare = Dataset()
    bare.file_meta = FileMetaDataset()
    bare.file_meta.TransferSyntaxUID = syntax
    bare.SOPClassUID, bare.SOPInstanceUID = uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage, "2.25.1"
    bare.PhotometricInterpretation = "MONOCHROME2"
    for keyword in (*_PIXEL_FORMAT, "PixelData"):
        if keyword in tags:
            bare[keyword] = tags[keyword]
    with itk.ascii_folder() as folder:
        bare.save_as(folder / "pixels.dcm", enforce_file_format=True)
        with itk.reader_for(folder / "pixels.dcm", "GDCMImageIO") as reader:
            return iter(itk.voxels_of(reader.Execute()).T)
