"""Measure files of masks, and write their tables, graphs and surfaces."""

import logging
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from numpy.typing import ArrayLike

from vesselseg.analysis.exports.centrelines import CENTRELINE_FILES, write_centrelines
from vesselseg.analysis.exports.dicom_seg import DICOM_SEG, check_dicom_seg, write_dicom_seg
from vesselseg.analysis.exports.surfaces import PLY, STL, Mesh, with_open_ends, write_surfaces
from vesselseg.analysis.graph.pruning import SPUR_RATIO
from vesselseg.analysis.measurements.classes import declared_labels, read_classes, vessels_of
from vesselseg.analysis.measurements.columns import SUMMARY_COLUMNS
from vesselseg.analysis.measurements.tables import Measurement, checked_options, measure_mask
from vesselseg.analysis.mesh import surface_mesh
from vesselseg.batch import Outcome, run_cases
from vesselseg.datasets.finding import Sources, find_masks, find_scans
from vesselseg.errors import InputError, listed
from vesselseg.io.cases import Cases, files_in, refuse_overwriting
from vesselseg.io.classes import Labels
from vesselseg.io.files import PathLike, printable, set_aside
from vesselseg.io.results import make_way_for_table, replacing_files
from vesselseg.io.scans import Scan, read_scan
from vesselseg.io.tables import write_csv

logger = logging.getLogger(__name__)


CASE_FILES = (*CENTRELINE_FILES, STL, PLY, DICOM_SEG)
_COHORT_TABLES = ("classes", "regions")


@dataclass
class Measurements(Outcome[Measurement]):
    """`done` holds the tables of each case."""

    @property
    def summary(self) -> pd.DataFrame:
        """A row for each measured case."""
        rows = [{"case": case, **measurement.summary} for case, measurement in self.done.items()]
        return pd.DataFrame(rows, columns=["case", *SUMMARY_COLUMNS])

    def table(self, name: str) -> pd.DataFrame:
        """The `segments`, `nodes`, `points`, `classes` or `regions` of all cases, with a column `case`."""
        tables = {case: getattr(measurement, name) for case, measurement in self.done.items()}
        if all(table is None for table in tables.values()):
            return pd.DataFrame(columns=["case"])
        return pd.concat(tables, names=["case"]).reset_index("case").reset_index(drop=True)


def measure(
    masks: Sources,
    output: PathLike | None = None,
    *,
    scans: Sources | None = None,
    channel: int | str | None = None,
    regions: Sources | None = None,
    labels: Labels | PathLike | None = None,
    classes: Collection[int | str] | None = None,
    roots: ArrayLike | None = None,
    spur_ratio: float = SPUR_RATIO,
    surfaces: bool = True,
    open_ends: bool = False,
    dicom_seg: bool = False,
) -> Measurements:
    """Measure a mask or a folder of them.

    Parameters
    ----------
    masks : path or list of paths
        Label maps, folders of them, or patterns.
    output : path, optional
        A folder for the tables of all cases, and a subfolder for each case. Without it, nothing is written.
    scans : path or list of paths, optional
        The masks' scans, named like them. Their grey values then give the diameters.
    channel : int or str, optional
        Of scans with several channels in one file, the one to read: from 1, or its name.
    regions : path or list of paths, optional
        A map of region numbers on the masks' grid, or a folder with one for each case.
    labels, classes, roots, spur_ratio : optional
        As for `measure_mask`.
    surfaces : bool, optional
        Whether to write each case's surface as STL and PLY.
    open_ends : bool, optional
        Whether to cut those surfaces open at the vessels' ends, for flow simulation.
    dicom_seg : bool, optional
        Whether to write each mask as a DICOM Segmentation. `scans` must be DICOM series.

    Returns
    -------
    Measurements
        With the `summary` of all cases, each case's `Measurement` in `done`, and the reasons in `failed`.
    """
    checked_options(roots, spur_ratio)
    if dicom_seg:
        check_dicom_seg(scans is not None)
    files, declared = find_masks(masks), None if labels is None else declared_labels(labels)
    scan_files = None if scans is None else find_scans(scans, channels=None, known=files)
    region_files = None if regions is None else find_masks(regions, known=files)
    if scan_files and scan_files.is_single and files.is_single:
        scan_files = Cases(dict(zip(files, scan_files.values(), strict=True)))
    if region_files and region_files.is_single:
        region_files = Cases(dict.fromkeys(files, files_in(region_files)[0]))
    folder = None if output is None else Path(output)
    if folder:
        written = [folder / case / name for case in files for name in CASE_FILES]
        written += [folder / f"{name}.csv" for name in ("summary", *_COHORT_TABLES)]
        refuse_overwriting(
            written, [*files_in(files), *files_in(scan_files or {}), *files_in(region_files or {})]
        )
        folder.mkdir(parents=True, exist_ok=True)

    def work(case: str) -> Measurement:
        if not folder:
            return measure_case(case, None)
        with replacing_files(folder / case, CASE_FILES, source=files[case]) as staging:
            return measure_case(case, staging)

    def measure_case(case: str, place: Path | None) -> Measurement:
        scan = None if scan_files is None else _of(case, scan_files, "scan")[0]
        region_map = None if region_files is None else _of(case, region_files, "region map")
        mask, named = read_classes(files[case], None, declared, needs_zero=classes is None)
        vessels = vessels_of(mask, named, classes)
        with ThreadPoolExecutor(1) as beside:  # a closed surface needs nothing of the graph
            meshing = beside.submit(_mesh, vessels) if place and surfaces else None
            measurement = measure_mask(
                mask,
                scan=scan and read_scan(scan, channel=channel, like=mask.grid),
                regions=region_map,
                labels=named,
                classes=classes,
                roots=roots,
                spur_ratio=spur_ratio,
            )
            if place:
                write_centrelines(place, measurement, vessels)
        if not measurement.summary["pieces"]:
            logger.warning("%s: The mask holds no vessel.", printable(case))
            return measurement
        if place and meshing and (mesh := meshing.result()):
            write_surfaces(place, _opened(case, mesh, measurement) if open_ends else mesh)
        if place and scan and dicom_seg:
            names = dict(zip(measurement.classes["label"], measurement.classes["name"], strict=True))
            write_dicom_seg(place / DICOM_SEG, vessels, names, scan)
        return measurement

    outcome = run_cases(work, files, title="Measuring")
    measurements = Measurements(outcome.done, outcome.failed)
    if folder:
        _write_cohort(folder, measurements)
    return measurements


def _of[T](case: str, files: Cases[T], kind: str) -> T:
    if case not in files:
        raise InputError(printable(f"No {kind} is named like this mask. There are: {listed(files, 5)}."))
    return files[case]


def _mesh(vessels: Scan) -> Mesh | None:
    return surface_mesh(vessels.voxels, vessels.grid) if vessels.voxels.any() else None


def _opened(case: str, mesh: Mesh, measurement: Measurement) -> Mesh:
    mesh, closed = with_open_ends(mesh, measurement)
    if closed:
        message = "%s: %d of %d ends are too short or crowded to be cut open, and stay closed."
        logger.warning(message, printable(case), closed, measurement.summary["end_points"])
    return mesh


def _write_cohort(folder: Path, measurements: Measurements) -> None:
    paths = {name: folder / f"{name}.csv" for name in _COHORT_TABLES}
    if not make_way_for_table(folder / "summary.csv", measurements.done, beside=list(paths.values())):
        return
    write_csv(folder / "summary.csv", measurements.summary)
    for name, path in paths.items():
        if len(table := measurements.table(name)):
            write_csv(path, table)
        else:
            set_aside([path], folder, "belongs to an earlier run")
