"""Reading a scan from any format, or taking one from memory."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vesselseg.errors import InputError
from vesselseg.geometry.grid import Grid
from vesselseg.geometry.orientation import nearest_layout
from vesselseg.io.alignment import align
from vesselseg.io.files import PathLike, naming
from vesselseg.io.formats import itk, nifti
from vesselseg.io.formats.headers import Wanted, make_grid
from vesselseg.io.formats.registry import format_of
from vesselseg.io.voxels import finite_voxels, naming_stream_faults

IN_MEMORY = "The given image"


@dataclass(frozen=True, eq=False)
class Scan:
    """Finite `voxels` (i, j, k), of a native integer dtype or float32, often Fortran-ordered."""

    voxels: np.ndarray
    grid: Grid
    missing: np.ndarray | None = None  # where the file had NaN or infinity, which no statistic counts

    def sample(self, count: int) -> np.ndarray:
        """Values on a lattice of `count` points or more, the same in any layout, less the missing ones."""
        layout = nearest_layout(self.grid.affine)
        lattice = (slice(None, None, max(int((self.voxels.size / count) ** (1 / 3)), 1)),) * 3
        values = layout.apply(self.voxels)[lattice].ravel()
        known = values if self.missing is None else values[~layout.apply(self.missing)[lattice].ravel()]
        return known if known.size else values

    def on(self, grid: Grid) -> Scan:
        """The same scan in the axis order of `grid`, which must hold the same voxels."""
        missing = None if self.missing is None else align(self.missing, self.grid, grid)
        return Scan(align(self.voxels, self.grid, grid), grid, missing)


def read_scan(path: PathLike, *, channel: int | str | None = None, like: Grid | None = None) -> Scan:
    """Read one volume, in any format of docs/inputs.md.

    Parameters
    ----------
    path : str or Path
        A file, or a folder with one DICOM series or with the planes of one TIFF stack.
    channel : int or str, optional
        The channel to take from a file that holds several: its number, from 1, or its name.
    like : Grid, optional
        The grid for a file that holds no position, if its shape and any voxel size agree.

    Returns
    -------
    Scan
        The voxels (i, j, k) in the file's own axis order, and their grid in RAS+ mm.
    """
    reader = format_of(path)
    with naming(path):
        voxels, grid = reader.read(Path(path), Wanted(channel, like))
        voxels, missing = finite_voxels(voxels, path)
        return Scan(voxels, grid, missing)


def read_grid(path: PathLike) -> Grid:
    """The grid of a scan, from its header alone."""
    reader = format_of(path)
    with naming(path):
        return reader.read_grid(Path(path))


def read_channels(paths: Sequence[PathLike], *, channel: int | str | None = None) -> list[Scan]:
    """The files of one case, all on the first one's grid. `channel` is that of `read_scan`."""
    scans = [read_scan(paths[0], channel=channel)]
    for path in paths[1:]:
        scan = read_scan(path, channel=channel)
        with naming(path):
            scans.append(scan.on(scans[0].grid))
    return scans


def as_scan(source: Any, affine: np.ndarray | None = None) -> Scan:
    """A path, Scan, nibabel or SimpleITK image, or an array (i, j, k) with its RAS+ affine in mm.

    The source is never changed, but the result may share its memory.
    """
    is_array = not isinstance(source, str | os.PathLike | Scan) and not (
        hasattr(source, "dataobj") or hasattr(source, "GetDirection")
    )
    if is_array == (affine is None):
        raise InputError(
            "Give a path, a nibabel or SimpleITK image, or else an array together with its 4×4 affine."
        )
    if isinstance(source, Scan):
        return source
    if isinstance(source, str | os.PathLike):
        return read_scan(source)
    with naming(IN_MEMORY):
        if affine is not None:
            voxels = np.asarray(source)
            grid = make_grid(voxels.shape, affine)
        elif hasattr(source, "dataobj"):
            voxels, grid = _from_nibabel(source)
        else:
            voxels, grid = itk.from_image(source)
        voxels, missing = finite_voxels(voxels.reshape(grid.shape), IN_MEMORY, ours=False)
        return Scan(voxels, grid, missing)


def _from_nibabel(image: Any) -> tuple[np.ndarray, Grid]:
    if "sform_code" in getattr(image.header, "keys", tuple)():
        image = type(image)(image.dataobj, image.affine, image.header)  # a header that is up to date
        grid = nifti.grid_of(image.header)
    else:
        grid = make_grid(image.shape, image.affine)
    with naming_stream_faults():
        return np.asarray(image.dataobj), grid
