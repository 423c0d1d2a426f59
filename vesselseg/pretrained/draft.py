"""A first vessel mask, with no labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from vesselseg.batch import MOST_WORKERS, Outcome, usable_cores
from vesselseg.classical.angiogram import Angiogram
from vesselseg.classical.frangi import FULL
from vesselseg.classical.methods import frangi_mask, otsu_mask
from vesselseg.classical.regions import Regions
from vesselseg.datasets.finding import Sources, find_scans
from vesselseg.errors import InputError, unknown_name
from vesselseg.geometry.grid import Grid
from vesselseg.geometry.orientation import nearest_layout
from vesselseg.geometry.pieces import Pieces
from vesselseg.inference.plausibility import shape_doubts
from vesselseg.io.files import PathLike
from vesselseg.io.formats.nifti import write_nifti
from vesselseg.io.mask_folder import CaseResult, MaskFolder
from vesselseg.io.modality import guess_modality
from vesselseg.io.modality import is_ct as names_ct
from vesselseg.io.scans import Scan, as_scan, read_scan

METHODS = ("combined", "frangi", "otsu")

_AIR_HU, _FAT_HU, _BONE_HU = -1000, -100, 700
_CURE = "Check the scan and any mask, and use --dark if and only if the vessels are dark."
_UNKNOWN_MODALITY = (
    "Its values could be those of a CT, but it was drafted as another kind of scan."
    " Give --modality CT if they are Hounsfield units, and otherwise any other name, such as --modality MR."
)
_VESSELNESS_STEPS = 10_000


@dataclass(frozen=True, eq=False)
class Draft:
    """On the scan's own grid: a uint8 mask of 0 and 1, and if asked for the float32 vesselness, 0 to 1."""

    mask: np.ndarray
    vesselness: np.ndarray | None
    grid: Grid
    warnings: Sequence[str] = ()  # reasons to doubt the mask, as sentences


def draft_scan(
    source: Any,
    affine: np.ndarray | None = None,
    *,
    method: str = "combined",
    dark: bool = False,
    modality: str | None = None,
    scales: Sequence[float] | None = None,
    region: np.ndarray | None = None,
    keep_vesselness: bool = False,
    workers: int | None = None,
    device: str = "auto",
) -> Draft:
    """Draft one scan.

    Parameters
    ----------
    source : path, nibabel or SimpleITK image, or array (I, J, K)
    affine : array (4, 4), for an array only
        From voxel indices to RAS+ millimetres.
    method : "combined", "frangi" or "otsu"
        The built-in model with the scan's intensities, Frangi's filter alone, or one threshold.
    dark : bool
        The vessels are darker than their surroundings.
    modality : str, optional
        A name such as "CT" says that the scan is in Hounsfield units. Without it, the voxels decide.
    scales : sequence of float, in mm, optional
        About 0.7 of the radii to look for. The built-in model heeds only the largest.
    region : boolean array (I, J, K), optional
        The mask stays inside it.
    keep_vesselness : bool
        Also give the model's probabilities, or Frangi's vesselness.
    workers : int, optional
        Threads for Frangi's filter.
    device : "auto", "cpu", "cuda", "cuda:N" or "mps"
    """
    _check_options(method, scales)
    scan = as_scan(source, affine)
    if region is not None and np.shape(region) != scan.voxels.shape:
        raise InputError(f"The region has the shape {np.shape(region)}, but the scan {scan.voxels.shape}.")
    if scan.missing is not None:
        region = ~scan.missing if region is None else np.logical_and(region, ~scan.missing)
    # In one layout, even the rounding is the same however the scan was stored.
    layout = nearest_layout(scan.grid.affine)
    volume = np.ascontiguousarray(layout.apply(scan.voxels))
    modality = modality or guess_modality(volume)
    is_ct = names_ct(modality or "")
    finest = min(scan.grid.spacing)
    spacing = [round(side / finest, 4) for side in layout.reorder(scan.grid.spacing)]
    widths = None if scales is None else [scale / finest for scale in scales]
    if widths and max(widths) > 4 * max(np.multiply(volume.shape, spacing)):
        raise InputError(f"A scale of {max(widths) * finest:g} is far wider than the scan. Scales are in mm.")
    inside = None if region is None else np.ascontiguousarray(layout.apply(np.asarray(region)), bool)
    if method == "combined":
        from vesselseg.pretrained.segmenting import segment

        mask, vesselness = segment(
            volume,
            spacing,
            dark=dark,
            is_ct=is_ct,
            region=inside,
            largest_radius=max(widths) / 0.7 if widths else None,
            keep_probabilities=keep_vesselness,
            device=device,
        )
    else:
        angiogram = Angiogram(_with_bright_vessels(volume, dark, is_ct), spacing, widths, inside, workers)
        mask = frangi_mask(angiogram) if method == "frangi" else otsu_mask(angiogram)
        vesselness = angiogram.vesselness / np.float32(FULL) if keep_vesselness else None
    warnings = [f"{doubt} {_CURE}" for doubt in shape_doubts(Pieces(mask).sizes, mask.size)]
    warnings += [] if modality else [_UNKNOWN_MODALITY]
    vesselness = None if vesselness is None else layout.undo(vesselness)
    return Draft(layout.undo(mask.view(np.uint8)), vesselness, scan.grid, warnings)


def draft(
    scans: Sources,
    output: PathLike,
    *,
    method: str = "combined",
    dark: bool = False,
    modality: str | None = None,
    scales: Sequence[float] | None = None,
    masks: PathLike | None = None,
    brain_mask: str | None = None,
    channel: int | str | None = None,
    save_vesselness: bool = False,
    overwrite: bool = False,
    device: str = "auto",
) -> Outcome[Path]:
    """Draft a file or a folder of scans into `output/<case>.nii.gz`. Gives each case's mask file.

    Parameters
    ----------
    scans : path or list of paths
        Scans, or folders of them.
    output : path
    method, dark, modality, scales, device
        As in `draft_scan`.
    masks : path, optional
        A mask file, or a folder with one per case. Nothing is marked outside it.
    brain_mask : "classical" or "synthstrip", optional
    channel : int or str, optional
        Which channel to read of files that hold several.
    save_vesselness : bool
        Also write `vesselness/<case>.nii.gz`, from 0 to 1.
    overwrite : bool
        Also redo masks that are up to date.
    """
    _check_options(method, scales)
    regions, cases = Regions(masks, brain_mask), find_scans(scans)
    folder = MaskFolder(Path(output), extras={"vesselness": ".nii.gz"})
    at_once = min(len(cases), usable_cores(), MOST_WORKERS)

    def draft_case(case: str) -> CaseResult:
        scan = read_scan(cases[case][0], channel=channel)
        result = draft_scan(
            scan,
            method=method,
            dark=dark,
            modality=modality,
            device=device,
            scales=scales,
            region=regions.of(case, scan),
            keep_vesselness=save_vesselness,
            workers=usable_cores() // at_once,
        )
        extras = {}
        if result.vesselness is not None:
            steps = np.rint(result.vesselness * _VESSELNESS_STEPS).astype(np.int16)
            extras["vesselness"] = partial(
                write_nifti, voxels=steps, grid=scan.grid, scale=1 / _VESSELNESS_STEPS
            )
        return CaseResult(Scan(result.mask, scan.grid), extras, warnings=result.warnings)

    options = [method, dark, modality, scales, brain_mask, save_vesselness, channel]
    return folder.fill(
        cases, draft_case, inputs=regions.inputs, options=options, overwrite=overwrite, workers=at_once
    )


def _check_options(method: str, scales: Sequence[float] | None) -> None:
    if method not in METHODS:
        raise unknown_name("method", method, METHODS)
    if scales is not None and not (len(scales) and all(0 < scale < np.inf for scale in scales)):
        raise InputError(f"Scales are one or more widths in mm, each above 0, not {list(scales)}.")


def _with_bright_vessels(volume: np.ndarray, dark: bool, is_ct: bool) -> np.ndarray:
    """The volume to filter. CT is windowed, filler and all."""
    if is_ct:
        volume = volume.clip(_AIR_HU if dark else _FAT_HU, _BONE_HU)
    return np.negative(volume, dtype=np.float32) if dark else volume
