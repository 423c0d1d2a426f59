"""NRRD and MetaImage files, and images in memory, through SimpleITK."""

import math
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from vesselseg.errors import InputError
from vesselseg.geometry.grid import Grid
from vesselseg.io.formats.headers import (
    DAMAGED,
    LPS_TO_RAS,
    NOT_GREY,
    Stored,
    check_limits,
    make_grid,
    volume_shape,
)
from vesselseg.io.formats.text_headers import TextHeader, check_data_size, inflate, read_text_header


class _Buffer:
    """Lends an image's memory to NumPy, and keeps the image alive for as long."""

    def __init__(self, image: sitk.Image) -> None:
        self.image = image
        interface = sitk.GetArrayViewFromImage(image).__array_interface__
        self.__array_interface__ = interface | {"data": (interface["data"][0], False)}


def read_grid(path: Path) -> Grid:
    with _opened(path) as (_, _, grid):
        return grid


def read(path: Path) -> tuple[np.ndarray, Grid]:
    layers, grid = read_layers(path)
    if len(layers) > 1:
        raise InputError(f"This is a 4D image, with {len(layers)} values per voxel. {NOT_GREY}")
    return layers[0], grid


def read_layers(path: Path) -> tuple[np.ndarray, Grid]:
    """The voxels as (component, i, j, k), and their grid."""
    with _opened(path) as (header, reader, grid):
        voxels = _inflated(header, reader) if header.is_deflated and not header.skips_data else None
        if voxels is None:
            voxels = voxels_of(reader.Execute())
        return voxels.reshape((-1, *grid.shape), order="F"), grid


def from_image(image: sitk.Image) -> tuple[np.ndarray, Grid]:
    if image.GetNumberOfComponentsPerPixel() > 1:
        raise InputError(NOT_GREY)
    return sitk.GetArrayFromImage(image).T, grid_of(image)


def voxels_of(image: sitk.Image) -> np.ndarray:
    """The image's own memory, in ITK's index order, with any components first."""
    return np.asarray(_Buffer(image)).T


def grid_of(image: sitk.Image | sitk.ImageFileReader, unit: str = "mm") -> Grid:
    shape, axes = volume_shape(image.GetSize()), image.GetDimension()
    affine = np.eye(4)
    affine[:3, :3] = (np.reshape(image.GetDirection(), (axes, axes)) * image.GetSpacing())[:3, :3]
    affine[:3, 3] = image.GetOrigin()[:3]
    return make_grid(shape, LPS_TO_RAS @ affine, Stored(unit))


@contextmanager
def reader_for(path: Path, image_io: str, *, data_name: str | None = None) -> Iterator[sitk.ImageFileReader]:
    """ITK's errors quote headers, so their text is not passed on."""
    with _safely_named(path, data_name) as name:
        reader = sitk.ImageFileReader()
        reader.SetImageIO(image_io)
        reader.SetFileName(name)
        try:
            yield reader
        except RuntimeError:
            raise InputError(DAMAGED) from None


@contextmanager
def _opened(path: Path) -> Iterator[tuple[TextHeader, sitk.ImageFileReader, Grid]]:
    header = read_text_header(path)
    _check_claimed_size(header)
    check_data_size(header, 0)
    image_io = "NrrdImageIO" if header.is_nrrd else "MetaImageIO"
    with reader_for(path, image_io, data_name=header.data_name) as reader:
        reader.ReadImageInformation()
        grid = grid_of(reader, header.unit)
        check_data_size(header, _voxel_bytes(reader))
        yield header, reader, grid


def _dtype(reader: sitk.ImageFileReader) -> np.dtype:
    return sitk.GetArrayFromImage(sitk.Image([1, 1], reader.GetPixelID())).dtype


def _voxel_bytes(reader: sitk.ImageFileReader) -> int:
    return math.prod(reader.GetSize()) * reader.GetNumberOfComponents() * _dtype(reader).itemsize


def _inflated(header: TextHeader, reader: sitk.ImageFileReader) -> np.ndarray | None:
    """ITK skips the checksum, so the data is inflated here. None if ITK has to put it in order."""
    content, dtype = inflate(header, _voxel_bytes(reader)), _dtype(reader)
    is_in_order = reader.GetNumberOfComponents() == 1 and (dtype.itemsize == 1 or header.is_little_endian)
    return content.view(dtype.newbyteorder("<")) if content is not None and is_in_order else None


def _check_claimed_size(header: TextHeader) -> None:
    """ITK wraps very large sizes round, and leaves layers out of them."""
    words = header.fields.get("sizes", header.fields.get("DimSize", ""))
    check_limits([int(size) for size in re.findall(r"[0-9]{1,30}", words)[:16]])


@contextmanager
def _safely_named(path: Path, data_name: str | None) -> Iterator[str]:
    """SimpleITK ends the process on a name that is not UTF-8, so such a file is read through a link."""
    if not any("\ud800" <= letter <= "\udfff" for letter in str(path)):
        yield str(path)
        return
    with tempfile.TemporaryDirectory() as folder:
        link = Path(folder, "header" + path.suffix.encode("ascii", "ignore").decode())
        link.symlink_to(path.absolute())
        if data_name and Path(data_name).name == data_name:
            Path(folder, data_name).symlink_to(path.absolute().with_name(data_name))
        yield str(link)
