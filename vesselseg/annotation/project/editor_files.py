"""A case's folder in to_correct/: the files that the editors open."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from vesselseg.errors import InputError
from vesselseg.geometry.grid import Grid
from vesselseg.io.classes import Labels
from vesselseg.io.files import write_text
from vesselseg.io.formats.nifti import write_nifti
from vesselseg.io.formats.slicer import class_colour, write_segmentation
from vesselseg.io.labels import read_labels
from vesselseg.io.markups import markup, save_markups
from vesselseg.io.scans import Scan
from vesselseg.io.stamps import content_digest
from vesselseg.io.tables import write_csv

if TYPE_CHECKING:
    from vesselseg.annotation.selection.uncertainty import MaskUncertainty, Place

SCAN, SLICER, ITK_SNAP = "{}_scan.nii.gz", "{}.seg.nrrd", "{}_itksnap.nii.gz"
LABEL_NAMES, PLACES, PLACES_TABLE = "itksnap_labels.txt", "places.mrk.json", "places.csv"


def editor_grid(grid: Grid) -> Grid:
    """The same voxels on a grid that both editors read alike: in mm, and without shear."""
    left, _, right = np.linalg.svd(grid.affine[:3, :3] / grid.spacing)
    affine = grid.affine.copy()
    affine[:3, :3] = left @ right * grid.spacing
    return Grid(grid.shape, affine)


def write_editor_files(
    folder: Path, case: str, scan: Scan, draft: np.ndarray, labels: Labels, doubt: MaskUncertainty | None
) -> dict[str, str]:
    """Gives the digest of each file to edit. The scan is a copy, so no slip in an editor harms it."""
    grid = editor_grid(scan.grid)
    slicer, itk_snap = folder / SLICER.format(case), folder / ITK_SNAP.format(case)
    write_nifti(folder / SCAN.format(case), scan.voxels, grid)
    write_segmentation(slicer, draft, grid, labels)
    write_nifti(itk_snap, draft, grid)
    write_text(folder / LABEL_NAMES, _label_descriptions(labels))
    if doubt:
        _write_places(folder, doubt.places, scan.grid)
    return {file.name: content_digest(file) for file in (slicer, itk_snap)}


def read_drawing(path: Path, grid: Grid, labels: Labels | None) -> np.ndarray:
    """A label map that was drawn on the scan, or on its copy for the editors."""
    try:
        return read_labels(path, labels=labels, onto=grid).voxels
    except InputError:
        return read_labels(path, labels=labels, onto=editor_grid(grid)).voxels


def _label_descriptions(labels: Labels) -> str:
    """ITK-SNAP's columns: value, red, green, blue, opacity, shown, shown in 3D, name."""
    lines = ["# ITK-SnAP Label Description File", '0 0 0 0 0 0 0 "Clear Label"']
    for name, value in labels.foreground.items():
        colour = " ".join(f"{255 * part:.0f}" for part in class_colour(labels, value))
        plain = " ".join(name.replace('"', "'").splitlines())
        lines.append(f'{value} {colour} 1 1 1 "{plain}"')
    return "\n".join([*lines, f'{labels.ignore} 128 128 128 1 1 0 "ignore"', ""])


def _write_places(folder: Path, places: Sequence[Place], grid: Grid) -> None:
    import pandas as pd

    voxels = np.array([place.voxel for place in places], int).reshape(-1, 3)
    table = pd.DataFrame({"place": range(1, len(places) + 1), "question": [one.question for one in places]})
    table[["r_mm", "a_mm", "s_mm"]] = grid.to_patient(voxels).round(6)
    table[["i", "j", "k"]] = voxels
    table["doubtful_voxels"] = [round(place.weight, 1) for place in places]
    write_csv(folder / PLACES_TABLE, table)
    names = [f"{rank}: {place.question}" for rank, place in enumerate(places, 1)]
    save_markups(folder / PLACES, [markup("Fiducial", "places", editor_grid(grid).to_patient(voxels), names)])
