"""Pairs of .hdr and .img (Analyze 7.5 or NIfTI), and FreeSurfer's MGH, through nibabel."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from vesselseg.errors import InputError
from vesselseg.geometry.grid import Grid
from vesselseg.io.formats import nifti
from vesselseg.io.formats.headers import DAMAGED, Stored, Wanted, check_room, make_grid
from vesselseg.io.voxels import naming_stream_faults

NAME = "Analyze, MGH"
ENDINGS: tuple[str, ...] = (".hdr", ".hdr.gz", ".mgh", ".mgz")


def claims(path: Path) -> bool:
    """A pair may also be named by its .img file."""
    return path.suffix.lower() == ".img" and _partner(path, ".hdr").is_file()


def files_of(path: Path) -> list[Path]:
    return [path, _partner(path, ".img")] if ".hdr" in path.name[-7:].lower() else [path]


def read_grid(path: Path) -> Grid:
    with _opened(path) as (_, grid):
        return grid


def read(path: Path, wanted: Wanted) -> tuple[np.ndarray, Grid]:
    with _opened(path) as (image, grid):
        channel = wanted.index_among(math.prod(image.shape[3:]))
        with image.file_map["image"].get_prepare_fileobj("rb") as stream:
            while stream.read(2**22):  # nibabel stops before the gzip checksum
                pass
        volumes = np.asarray(image.dataobj).reshape((*grid.shape, -1), order="F")
        return np.array(volumes[..., channel], order="F"), grid


def _partner(path: Path, ending: str) -> Path:
    """The other file of a pair, spelled in the same case."""
    stem, old, zipped = path.name[:-4], path.name[-4:], ""
    if path.suffix.lower() == ".gz":
        stem, old, zipped = path.name[:-7], path.name[-7:-3], path.suffix
    return path.with_name(stem + (ending.upper() if old.isupper() else ending) + zipped)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Grid]]:
    try:
        with naming_stream_faults():
            image: Any = nibabel.load(path, mmap=False)
            data, grid = Path(image.file_map["image"].filename), _grid(image)
            if not data.is_file():
                raise InputError(f"Its voxels, {data.name}, are missing. Copy the two files together.")
            voxel_bytes = math.prod(map(int, image.shape)) * image.get_data_dtype().itemsize
            check_room(voxel_bytes, data.stat().st_size, deflated=data.suffix.lower() in (".gz", ".mgz"))
            yield image, grid
    except InputError, MemoryError, PermissionError:
        raise
    except Exception:  # nibabel raises many kinds, and may quote the header
        raise InputError(DAMAGED) from None


def _grid(image: Any) -> Grid:
    if isinstance(image, nibabel.Nifti1Pair):
        single = nibabel.Nifti2Header if isinstance(image, nibabel.Nifti2Pair) else nibabel.Nifti1Header
        return nifti.grid_of(single.from_header(image.header), any_channels=True)
    return make_grid(image.shape[:3], image.affine, Stored(is_placed=isinstance(image, nibabel.MGHImage)))
