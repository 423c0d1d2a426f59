"""The part of a scan that a person has checked: boxes of voxels, and 3D Slicer's ROI files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, Field

from vesselseg.errors import InputError
from vesselseg.geometry.grid import Grid
from vesselseg.io.formats.headers import LPS_TO_RAS
from vesselseg.io.json_files import read_json

_Triple = tuple[float, float, float]


class Markup(BaseModel):
    """The fields of Slicer's markups that describe an ROI. The box's axes are the orientation's columns."""

    type: str
    coordinates: Literal["LPS", "RAS"] = Field("LPS", alias="coordinateSystem")
    center: _Triple | None = None
    size: _Triple | None = None
    orientation: Annotated[list[float], Field(min_length=9, max_length=9)] = [1, 0, 0, 0, 1, 0, 0, 0, 1]
    inside_out: bool = Field(False, alias="insideOut")


class _MarkupsFile(BaseModel):
    markups: list[Markup]


def read_rois(path: Path) -> list[Markup]:
    rois = [markup for markup in read_json(path, _MarkupsFile).markups if markup.type == "ROI"]
    if any(roi.center is None or roi.size is None for roi in rois):
        raise InputError(f"{path}: An ROI has no center or size. Save it from Slicer again.")
    return rois


def inside_roi(roi: Markup, grid: Grid) -> np.ndarray:
    """The voxels whose centres lie in a box, which may be turned against the grid."""
    affine = LPS_TO_RAS @ grid.affine if roi.coordinates == "LPS" else grid.affine
    to_box = np.reshape(roi.orientation, (3, 3)).T
    steps, offsets = to_box @ affine[:3, :3], to_box @ (affine[:3, 3] - roi.center)
    rows, columns = np.ogrid[: grid.shape[0], : grid.shape[1]]
    inside = np.ones(grid.shape, bool, order="F")
    for step, offset, size in zip(steps, offsets, np.asarray(roi.size), strict=True):
        in_plane = rows * step[0] + columns * step[1] + offset
        for plane in range(grid.shape[2]):
            inside[:, :, plane] &= np.abs(in_plane + plane * step[2]) <= size / 2
    return ~inside if roi.inside_out else inside


def inside_box(corners: Sequence[int], grid: Grid) -> np.ndarray:
    """The voxels between two opposite corners (i, j, k, i, j, k), both included, counted from 0."""
    if len(corners) != 6 or min(corners) < 0:
        raise InputError(f"A box is two corners, I J K I J K, in voxels from 0, not {list(corners)}.")
    low, high = np.sort(np.reshape(corners, (2, 3)), axis=0)
    if (low >= grid.shape).any():
        raise InputError(f"The box {list(corners)} lies outside the scan, which has {grid.shape} voxels.")
    inside = np.zeros(grid.shape, bool, order="F")
    inside[tuple(map(slice, low, high + 1, strict=True))] = True
    return inside
