"""What every format's header must satisfy before memory is spent on its voxels."""

import glob
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from vesselseg.errors import InputError
from vesselseg.geometry.grid import Grid, Shape

TOLERANCE = 0.1  # voxels by which two grids may differ at their corners, and still be one
MOST_VOXELS = 2**33  # 2048³
LONGEST_AXIS = 2**16
BEST_DEFLATE_RATIO = 1032  # no gzip or zlib stream expands further

MM_PER_UNIT = {"meter": 1e3, "cm": 10.0, "mm": 1.0, "unknown": 1.0, "micron": 1e-3, "nm": 1e-6}
_UNIT_SPELLINGS = {
    "meter": ("m", "meter", "metre"),
    "cm": ("cm", "centimeter", "centimetre"),
    "mm": ("", "?", "mm", "millimeter", "millimetre"),
    "micron": ("um", "µm", "μm", "\\u00b5m", "micron", "micrometer", "micrometre"),
    "nm": ("nm", "nanometer", "nanometre"),
}

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])

CUT_OFF = "The file is cut off: it holds fewer voxels than its header says. Copy or download it again."
DAMAGED = "The header or the voxels are damaged. Export the scan again."
NOT_GREY = "The voxels are RGB colours, vectors or complex numbers. Save one grey-value volume per channel."


@dataclass(frozen=True)
class Stored:
    """`Grid.stored`: the source's unit of length, and the geometry fields of a NIfTI source."""

    unit: str = "mm"
    nifti_header: Any = None
    is_placed: bool = True  # False if the source gives voxel sizes, but no position or direction


@dataclass(frozen=True)
class Wanted:
    """What a caller asks of a file."""

    channel: int | str | None = None  # its number, from 1, or its name
    grid: Grid | None = None  # for a label map whose format holds no position

    def index_among(
        self, count: int, names: Sequence[str] = (), kind: str = "channels or time points"
    ) -> int:
        """The index of the wanted channel among the `count` that a file holds."""
        if self.channel is None and count == 1:
            return 0
        asked, known = str(self.channel).strip().casefold(), [name.casefold() for name in names[:count]]
        if asked.isdecimal() and 1 <= int(asked) <= count:
            return int(asked) - 1
        if self.channel is not None and known.count(asked) == 1:
            return known.index(asked)
        if count == 1:
            raise InputError(f"It has a single channel, so there is no channel {self.channel}.")
        choices = f"1 to {count}" + "".join(f", {name}" for name in names[:8] if name)
        cause = (
            "This is a 4D image"
            if self.channel is None
            else f"There is no channel {self.channel} in this image"
        )
        raise InputError(
            f"{cause}, with {count} {kind}. Pick the one that shows the vessels with --channel ({choices}). "
            "A label map must be saved as one 3D volume."
        )


def namesakes(path: Path, stem: str) -> list[Path]:
    """The files beside `path` that are named after its case, such as its voxels or its sidecar."""
    return sorted(path.parent.glob(f"{glob.escape(stem.removesuffix('_0000'))}[._]*"))


def unit_named(spelling: str) -> str:
    """The key of `MM_PER_UNIT` for a unit as a header spells it."""
    word = spelling.strip().lower().removesuffix("s")
    for unit, spellings in _UNIT_SPELLINGS.items():
        if word in spellings:
            return unit
    raise InputError("The unit of length is not m, cm, mm, micron or nm. Set the voxel size in one of these.")


def volume_shape(sizes: Sequence[int]) -> Shape:
    """The three sizes of a volume within the limits. Further axes of length one are dropped."""
    shape = tuple(int(size) for size in sizes)
    shown = "×".join(map(str, shape))
    if len(shape) < 3:
        raise InputError(
            f"This is a {len(shape)}D image ({shown}). Give a 3D volume, or a folder of its TIFF planes."
        )
    if min(shape) < 1:
        raise InputError(f"The header gives a size of {shown} voxels. Export the scan again.")
    if math.prod(shape[3:]) > 1:
        raise InputError(
            f"This is a 4D image ({shown}). Save one time point, or each channel as a 3D file of its own "
            "(CASE_0000, CASE_0001, ...)."
        )
    check_limits(shape)
    return shape[:3]


def check_limits(sizes: Sequence[int]) -> None:
    if math.prod(sizes) > MOST_VOXELS or max(sizes, default=0) > LONGEST_AXIS:
        raise InputError(
            f"The header claims {'×'.join(map(str, sizes))} voxels, over the limit of {MOST_VOXELS:,} in all "
            f"and {LONGEST_AXIS:,} along an axis. If that is its true size, cut the scan into parts."
        )


def check_room(voxel_bytes: int, file_bytes: int, *, deflated: bool) -> None:
    """Refuse a header that claims more than its file can hold."""
    if voxel_bytes > file_bytes * (BEST_DEFLATE_RATIO if deflated else 1):
        raise InputError(CUT_OFF)


def spans_space(affine: np.ndarray) -> bool:
    """Whether the affine is finite and its axes do not lie in one plane."""
    if not np.isfinite(affine).all():
        return False
    axes = affine[:3, :3]
    return bool(abs(np.linalg.det(axes)) > 1e-4 * np.linalg.norm(axes, axis=0).prod())


def make_grid(sizes: Sequence[int], affine: np.ndarray, stored: Stored | None = None) -> Grid:
    """A checked grid in mm, from a RAS+ affine in the stored unit."""
    stored = stored or Stored()
    shape = volume_shape(sizes)
    in_mm = np.array(affine, dtype=float)
    if in_mm.shape != (4, 4) or not spans_space(in_mm):
        raise InputError("There is no usable voxel size and direction (a regular 4×4 affine). Set them.")
    in_mm[:3] *= MM_PER_UNIT[stored.unit]
    return Grid(shape, in_mm, stored)


def corner_shifts(shape: Shape, affine: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The vectors (8, 3) from where `other` puts a volume's corner voxels to where `affine` does."""
    corners = np.array(list(product(*[(0, size - 1) for size in shape], [1])))
    return corners @ (affine - other)[:3].T


def mm_per_stored_unit(grid: Grid) -> float:
    """The length of the unit in which the grid's source gave its spacing."""
    return MM_PER_UNIT[(grid.stored or Stored()).unit]
