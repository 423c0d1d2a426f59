"""NRRD and MetaImage files, and images in memory, through SimpleITK."""

import logging
import math
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from vesselseg.errors import InputError
from vesselseg.geometry.grid import Grid
from vesselseg.io.files import printable
from vesselseg.io.formats.headers import (
    DAMAGED,
    LPS_TO_RAS,
    NOT_GREY,
    Stored,
    Wanted,
    check_limits,
    make_grid,
    namesakes,
    volume_shape,
)
from vesselseg.io.formats.text_headers import TextHeader, check_data_size, inflate, read_text_header

if TYPE_CHECKING:
    import SimpleITK as sitk

logger = logging.getLogger(__name__)

NAME = "NRRD, MetaImage"
ENDINGS: tuple[str, ...] = (".seg.nrrd", ".seg.nhdr", ".nrrd", ".nhdr", ".mha", ".mhd")


class _Buffer:
    """Lends an image's memory to NumPy, and keeps the image alive for as long."""

    def __init__(self, image: sitk.Image) -> None:
        import SimpleITK as sitk

        self.image = image
        interface = sitk.GetArrayViewFromImage(image).__array_interface__
        self.__array_interface__ = interface | {"data": (interface["data"][0], False)}


def claims(path: Path) -> bool:
    return False


def files_of(path: Path) -> list[Path]:
    if path.suffix.lower() not in (".mhd", ".nhdr"):
        return [path]
    files = set(namesakes(path, re.sub(r"(?i)\.seg$", "", path.stem)))
    with suppress(InputError, OSError):  # reading it will tell why
        files.add(read_text_header(path).data)
    return sorted(files)


def read_grid(path: Path) -> Grid:
    with _opened(path) as (_, _, grid):
        return grid


def read(path: Path, wanted: Wanted) -> tuple[np.ndarray, Grid]:
    layers, grid = read_layers(path)
    channel = wanted.index_among(len(layers), kind="values per voxel (RGB colours, channels or time points)")
    return np.asfortranarray(layers[channel]), grid


def read_layers(path: Path) -> tuple[np.ndarray, Grid]:
    """The voxels as (component, i, j, k), and their grid."""
    with _opened(path) as (header, reader, grid):
        if not header.fields.keys() & {"spacedirections", "spacings", "ElementSpacing", "ElementSize"}:
            logger.warning("%s: Its header gives no voxel size, so 1 mm is assumed.", printable(path))
        voxels = _inflated(header, reader) if header.is_deflated and not header.skips_data else None
        if voxels is None:
            voxels = voxels_of(reader.Execute())
        return voxels.reshape((-1, *grid.shape), order="F"), grid


def from_image(image: sitk.Image) -> tuple[np.ndarray, Grid]:
    import SimpleITK as sitk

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
    import SimpleITK as sitk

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
    _check_axes(header)
    check_data_size(header, 0)
    image_io = "NrrdImageIO" if header.is_nrrd else "MetaImageIO"
    with reader_for(path, image_io, data_name=header.data_name) as reader:
        reader.ReadImageInformation()
        grid = grid_of(reader, header.unit)
        check_data_size(header, _voxel_bytes(reader))
        yield header, reader, grid


def _dtype(reader: sitk.ImageFileReader) -> np.dtype:
    import SimpleITK as sitk

    return sitk.GetArrayFromImage(sitk.Image([1, 1], reader.GetPixelID())).dtype


def _voxel_bytes(reader: sitk.ImageFileReader) -> int:
    return math.prod(reader.GetSize()) * reader.GetNumberOfComponents() * _dtype(reader).itemsize


def _inflated(header: TextHeader, reader: sitk.ImageFileReader) -> np.ndarray | None:
    """ITK skips the checksum, so the data is inflated here. None if ITK has to put it in order."""
    content, dtype = inflate(header, _voxel_bytes(reader)), _dtype(reader)
    is_in_order = reader.GetNumberOfComponents() == 1 and (dtype.itemsize == 1 or header.is_little_endian)
    return content.view(dtype.newbyteorder("<")) if content is not None and is_in_order else None


def _check_axes(header: TextHeader) -> None:
    """ITK takes an axis of time for one of space."""
    kinds, sizes = (header.fields.get(key, "").lower().split() for key in ("kinds", "sizes"))
    if len(kinds) == len(sizes) == 3 and "time" in kinds and (count := sizes[kinds.index("time")]) != "1":
        raise InputError(
            f"This is a 2D film: it says that its {count:.9} planes are time points. Give a 3D volume."
        )


def _check_claimed_size(header: TextHeader) -> None:
    """ITK wraps very large sizes round, and leaves layers out of them."""
    words = header.fields.get("sizes", header.fields.get("DimSize", ""))
    check_limits([int(size) for size in re.findall(r"[0-9]{1,30}", words)[:16]])


@contextmanager
def ascii_folder() -> Iterator[Path]:
    """A temporary folder that SimpleITK can open. On Windows, the usual one bears the user's name."""
    usual = tempfile.gettempdir()
    spare = Path(os.environ["SYSTEMROOT"], "Temp") if os.name == "nt" else "/tmp"
    with tempfile.TemporaryDirectory(dir=usual if usual.isascii() else spare) as folder:
        yield Path(folder)


@contextmanager
def _safely_named(path: Path, data_name: str | None) -> Iterator[str]:
    """The file under an ASCII name, and so the file of voxels that it names.

    SimpleITK cannot open other names on Windows, and elsewhere ends the process on one that is not UTF-8.
    """
    if f"{path.absolute()}{data_name}".isascii():
        yield str(path)
        return
    with ascii_folder() as folder:
        header = folder / f"header{path.suffix.lower()}"
        if data_name:
            name = re.escape(data_name.encode(errors="surrogateescape"))
            field = rb"(?im)^(\s*(?:data ?file|ElementDataFile)\s*[:=]\s*)" + name
            header.write_bytes(re.sub(field, rb"\1voxels.bin", path.read_bytes()))
            _link_or_copy(path.parent / data_name, folder / "voxels.bin")
        else:
            _link_or_copy(path, header)
        yield str(header)


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        target.symlink_to(source.absolute())
    except OSError:  # on Windows, a link needs a privilege
        shutil.copyfile(source, target)
