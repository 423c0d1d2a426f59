"""The three projections of one case as a PNG file."""

import os
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont

from vesselseg.errors import InputError
from vesselseg.io.cases import refuse_overwriting
from vesselseg.io.classes import Labels
from vesselseg.io.files import PathLike, atomic_path
from vesselseg.io.labels import as_labels
from vesselseg.io.scans import as_scan
from vesselseg.report.projections import Panel, project, scale_bar
from vesselseg.report.scene import Key, Window, check_window, make_scene

_LONGEST = 440  # pixels
_MARGIN = 26
_LINE = 30
_FADE = {"Mask": 0.75, "Errors": 0.55}  # of the scan under an overlay
_INK = "#c9d1dc"
_FONT = ImageFont.load_default(15)


def write_projections(
    scan: Any,
    mask: Any,
    output: PathLike,
    *,
    reference: Any = None,
    labels: Labels | None = None,
    window: Window | None = None,
) -> Path:
    """Draw a scan's projections with its mask, and under them the errors if there is a `reference`.

    Parameters
    ----------
    scan : path or image
        A file, or a nibabel or SimpleITK image.
    mask, reference : path, image or ndarray (i, j, k)
        Class numbers. An array lies on the scan's grid.
    output : path
        The file to write, ending in .png.
    labels : Labels, optional
        The names of the classes, for the legend.
    window : (float, float), optional
        The scan values shown as black and as white.

    Returns
    -------
    Path
        `output`.
    """
    output = Path(output)
    if output.suffix.lower() != ".png":
        raise InputError(f"{output} would be a PNG file. End its name with .png.")
    check_window(window)
    refuse_overwriting(
        [output], [path for path in (scan, mask, reference) if isinstance(path, str | os.PathLike)]
    )
    image = as_scan(scan)
    maps = [
        as_labels(one, labels=labels, onto=image.grid).voxels for one in (mask, reference) if one is not None
    ]
    scene = make_scene(image.grid, image.voxels, *maps, labels=labels, window=window)
    panels, rows = project(scene, _LONGEST), []
    for overlay in scene.overlays:
        rows.append(_row(panels, overlay.name))
        rows.append(_legend(list(overlay.legend.values()), rows[0].width))
    sheet, top = Image.new("RGB", (rows[0].width, sum(row.height for row in rows))), 0
    for row in rows:
        sheet.paste(row, (0, top))
        top += row.height
    with atomic_path(output) as partial:
        sheet.save(partial, "PNG")
    return output


def _row(panels: list[Panel], overlay: str) -> Image.Image:
    """The panels side by side at one scale, with their side letters and a scale bar."""
    per_mm = _LONGEST / max(max(panel.width_mm, panel.height_mm) for panel in panels)
    pictures = [_flattened(panel, overlay, per_mm) for panel in panels]
    width = sum(picture.width + 2 * _MARGIN for picture in pictures)
    row = Image.new("RGB", (width, max(picture.height for picture in pictures) + 2 * _MARGIN + _LINE))
    draw, left, middle = ImageDraw.Draw(row), _MARGIN, (row.height + _LINE) // 2
    for panel, picture in zip(panels, pictures, strict=True):
        row.paste(picture, (left, middle - picture.height // 2))
        centre = left + picture.width / 2
        across, down = (picture.width + _MARGIN) / 2, (picture.height + _MARGIN) / 2
        draw.text((centre, _LINE * 0.6), panel.title, "white", _FONT, "mm")
        for letter, (x, y) in zip(
            panel.sides, [(0, -down), (across, 0), (0, down), (-across, 0)], strict=False
        ):
            draw.text((centre + x, middle + y), letter, _INK, _FONT, "mm")
        left += picture.width + 2 * _MARGIN
    length, caption = scale_bar(panels[0].width_mm)
    end, level = _MARGIN + length * per_mm, row.height - _MARGIN / 2
    draw.line([(_MARGIN, level), (end, level)], _INK, 2)
    draw.text((end + 6, level), caption.replace("µ", "u"), _INK, _FONT, "lm")  # the font has no µ
    return row


def _flattened(panel: Panel, overlay: str, per_mm: float) -> Image.Image:
    colours = panel.overlays[overlay]
    grey = panel.scan or Image.new("L", colours.size)
    picture = Image.alpha_composite(grey.point(lambda value: value * _FADE[overlay]).convert("RGBA"), colours)
    size = max(round(panel.width_mm * per_mm), 1), max(round(panel.height_mm * per_mm), 1)
    return picture.resize(size, Image.Resampling.BICUBIC)


def _legend(keys: list[Key], width: int) -> Image.Image:
    places: list[tuple[float, float]] = []
    left, line = float(_MARGIN), 0
    for key in keys:
        room = _FONT.getlength(key.name) + 44
        if places and left + room > width:
            left, line = _MARGIN, line + 1
        places.append((left, (line + 0.5) * _LINE))
        left += room
    legend = Image.new("RGB", (width, (line + 1) * _LINE + 8))
    draw = ImageDraw.Draw(legend)
    for key, (x, y) in zip(keys, places, strict=True):
        draw.rounded_rectangle((x, y - 6, x + 12, y + 6), 3, key.colour)
        draw.text((x + 20, y), key.name, _INK, _FONT, "lm")
    return legend
