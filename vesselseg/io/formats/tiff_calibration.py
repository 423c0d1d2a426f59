"""The voxel size of a TIFF stack: from a JSON file beside it, else from its ImageJ or OME metadata."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import tifffile
from pydantic import AliasChoices, BaseModel, Field

from vesselseg.io.formats.headers import MM_PER_UNIT, unit_named
from vesselseg.io.json_files import read_json

_Size = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Sidecar(BaseModel):
    """nnU-Net's `spacing` is (slice, row, column), and BIDS's `PixelSize` the other way round."""

    spacing: tuple[_Size, _Size, _Size] | None = None
    unit: str = Field("mm", validation_alias=AliasChoices("unit", "units", "Unit", "Units"))
    axes: Literal["ZYX"] | None = None  # overrules a file that calls its slices time points or channels
    pixel_size: list[_Size] = Field([], alias="PixelSize")
    pixel_size_unit: str | None = Field(None, alias="PixelSizeUnits")


@dataclass(frozen=True)
class Calibration:
    sizes: tuple[float, ...]  # column, row, slice
    unit: str
    is_step_assumed: bool = False


def sidecar_paths(folder: Path, stem: str) -> list[Path]:
    """That of the file, and that of all channels of its case."""
    return [folder / f"{name}.json" for name in (stem, re.sub(r"_[0-9]{4}$", "", stem))]


def read_sidecar(paths: list[Path]) -> Sidecar:
    return next((read_json(path, Sidecar) for path in paths if path.is_file()), Sidecar.model_validate({}))


def calibration_of(file: tifffile.TiffFile, sidecar: Sidecar) -> Calibration | None:
    if sidecar.spacing:
        return Calibration(sidecar.spacing[::-1], unit_named(sidecar.unit))
    if len(sidecar.pixel_size) == 3 and sidecar.pixel_size_unit:
        return Calibration(tuple(sidecar.pixel_size), unit_named(sidecar.pixel_size_unit))
    return _of_ome(file) or _of_imagej(file)


def value_line(file: tifffile.TiffFile) -> tuple[float, float]:
    """The slope and intercept of ImageJ's straight-line calibration, by which it stores signed values."""
    metadata = file.imagej_metadata or {}
    return (float(metadata.get("c1", 1)), float(metadata.get("c0", 0))) if metadata.get("cf") == 0 else (1, 0)


def channel_names(file: tifffile.TiffFile) -> list[str]:
    return [str(channel.get("Name", "")) for channel in _as_list(_ome_pixels(file).get("Channel", []))]


def _of_imagej(file: tifffile.TiffFile) -> Calibration | None:
    metadata = file.imagej_metadata or {}
    unit = str(metadata.get("unit", "pixel"))
    if unit.startswith("pixel") or "XResolution" not in file.pages.first.tags:
        return None
    sizes = [*(1 / per_unit for per_unit in file.pages.first.resolution), metadata.get("spacing", 1.0)]
    units = [str(metadata.get(key, unit)) for key in ("unit", "yunit", "zunit")]
    return _in_one_unit(sizes, units, is_step_assumed="spacing" not in metadata)  # ImageJ leaves out a 1


def _of_ome(file: tifffile.TiffFile) -> Calibration | None:
    pixels = _ome_pixels(file)
    if not all(f"PhysicalSize{axis}" in pixels for axis in "XYZ"):
        return None
    sizes = [float(pixels[f"PhysicalSize{axis}"]) for axis in "XYZ"]
    return _in_one_unit(sizes, [pixels.get(f"PhysicalSize{axis}Unit", "um") for axis in "XYZ"])


def _ome_pixels(file: tifffile.TiffFile) -> dict[str, Any]:
    images = tifffile.xml2dict(file.ome_metadata)["OME"].get("Image") if file.ome_metadata else None
    return _as_list(images)[0].get("Pixels", {}) if images else {}


def _as_list(elements: Any) -> list[dict[str, Any]]:
    return [element or {} for element in (elements if isinstance(elements, list) else [elements])]


def _in_one_unit(sizes: list[float], spellings: list[str], *, is_step_assumed: bool = False) -> Calibration:
    units = list(map(unit_named, spellings))
    factors = [MM_PER_UNIT[unit] / MM_PER_UNIT[units[0]] for unit in units]
    converted = tuple(abs(size) * factor for size, factor in zip(sizes, factors, strict=True))
    return Calibration(converted, units[0], is_step_assumed)
