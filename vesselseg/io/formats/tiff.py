"""TIFF stacks, as one file or as a folder with a file per plane. `tiff_stack` reads them."""

import logging
from contextlib import suppress
from pathlib import Path

import numpy as np

from vesselseg.geometry.grid import Grid
from vesselseg.io.formats.headers import Wanted, namesakes

NAME = "TIFF"
ENDINGS: tuple[str, ...] = (".ome.tiff", ".ome.tif", ".tiff", ".tif", ".ome.btf", ".btf")

# Else Python prints its complaints, which may quote a header.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def claims(path: Path) -> bool:
    """Whether this is a folder whose TIFF files are single planes."""
    files = _tiffs_in(path) if path.is_dir() else []
    if len(files) < 2:
        return False
    from vesselseg.io.formats.tiff_stack import is_plane

    return all(is_plane(files[index]) for index in (0, len(files) // 2, -1))


def files_of(path: Path) -> list[Path]:
    if path.is_dir():
        return [*_tiffs_in(path), path.absolute().parent / f"{_stem(path)}.json"]
    from vesselseg.io.formats.tiff_stack import linked_files

    files = set(namesakes(path, _stem(path)))
    with suppress(ValueError, OSError):  # reading it will tell why
        files.update(linked_files(path))
    return sorted(files)


def read_grid(path: Path) -> Grid:
    from vesselseg.io.formats.tiff_stack import open_stack

    with open_stack(path, _stem(path), _tiffs_in(path) if path.is_dir() else [path]) as stack:
        return stack.grid()


def read(path: Path, wanted: Wanted) -> tuple[np.ndarray, Grid]:
    """The voxels as (column, row, slice)."""
    from vesselseg.io.formats.tiff_stack import open_stack

    with open_stack(path, _stem(path), _tiffs_in(path) if path.is_dir() else [path]) as stack:
        channel, grid = stack.channel_index(wanted), stack.grid(wanted)
        return stack.voxels(channel), grid


def _stem(path: Path) -> str:
    if path.is_dir():
        return path.resolve().name if path.name in ("", "..") else path.name
    return path.name[: -len(next(ending for ending in ENDINGS if path.name.lower().endswith(ending)))]


def _tiffs_in(folder: Path) -> list[Path]:
    return sorted(
        file for file in folder.iterdir() if file.name.lower().endswith(ENDINGS) and file.name[0] != "."
    )
