"""Reading a scan from any format, or taking one from memory."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from vesselseg.errors import InputError
from vesselseg.geometry.grid import Grid
from vesselseg.geometry.orientation import nearest_layout
from vesselseg.io.alignment import align
from vesselseg.io.files import PathLike, naming
from vesselseg.io.formats.headers import make_grid
from vesselseg.io.formats.names import reader_name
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

    def on(self, grid: Grid) -> "Scan":
        """The same scan in the axis order of `grid`, which must hold the same voxels."""
        missing = None if self.missing is None else align(self.missing, self.grid, grid)
        return Scan(align(self.voxels, self.grid, grid), grid, missing)


def read_scan(path: PathLike) -> Scan:
    """Read a NIfTI, NRRD, MetaImage or TIFF file, or a folder with one DICOM series."""
    reader = _reader(path)
    with naming(path):
        voxels, grid = reader.read(Path(path))
        voxels, missing = finite_voxels(voxels, path)
        return Scan(voxels, grid, missing)


def read_grid(path: PathLike) -> Grid:
    """The grid of a scan, from its header alone."""
    reader = _reader(path)
    with naming(path):
        return reader.read_grid(Path(path))


def read_channels(paths: Sequence[PathLike]) -> list[Scan]:
    """The channels of one case, all on the first one's grid."""
    scans = [read_scan(paths[0])]
    for path in paths[1:]:
        scan = read_scan(path)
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
            voxels, grid = import_module("vesselseg.io.formats.itk").from_image(source)
        voxels, missing = finite_voxels(voxels.reshape(grid.shape), IN_MEMORY, ours=False)
        return Scan(voxels, grid, missing)


def _reader(path: PathLike) -> ModuleType:
    """Each format's libraries are imported only when a file needs them."""
    return import_module(f"vesselseg.io.formats.{reader_name(path)}")


def _from_nibabel(image: Any) -> tuple[np.ndarray, Grid]:
    from vesselseg.io.formats.nifti import grid_of

    if "sform_code" in getattr(image.header, "keys", tuple)():
        image = type(image)(image.dataobj, image.affine, image.header)  # a header that is up to date
        grid = grid_of(image.header)
    else:
        grid = make_grid(image.shape, image.affine)
    with naming_stream_faults():
        return np.asarray(image.dataobj), grid
