"""Measure files of masks, and write their tables, graphs and surfaces."""

import logging
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from vesselseg.analysis.graph.pruning import SPUR_RATIO
from vesselseg.analysis.measurements.columns import SUMMARY_COLUMNS
from vesselseg.analysis.measurements.files import CASE_FILES, write_centrelines, write_surfaces
from vesselseg.analysis.measurements.tables import (
    Measurement,
    checked_options,
    measure_mask,
)
from vesselseg.batch import Outcome, run_cases
from vesselseg.datasets.finding import Sources, find_masks
from vesselseg.io.cases import files_in, refuse_overwriting
from vesselseg.io.files import PathLike, printable
from vesselseg.io.labels import read_labels
from vesselseg.io.results import make_way_for_table, replacing_files
from vesselseg.io.scans import Scan
from vesselseg.io.tables import write_csv

logger = logging.getLogger(__name__)


@dataclass
class Measurements(Outcome[Measurement]):
    """`done` holds the tables of each case."""

    @property
    def summary(self) -> pd.DataFrame:
        """A row for each measured case."""
        rows = [{"case": case, **measurement.summary} for case, measurement in self.done.items()]
        return pd.DataFrame(rows, columns=["case", *SUMMARY_COLUMNS])


def measure(
    masks: Sources,
    output: PathLike | None = None,
    *,
    classes: Collection[int] | None = None,
    spur_ratio: float = SPUR_RATIO,
    surfaces: bool = True,
) -> Measurements:
    """Measure a mask or a folder of them. With an `output`, write summary.csv and a folder per case there.

    `classes` limits the vessels to those class numbers. `measures.measure_mask` takes a mask in memory.
    """
    checked_options(None, spur_ratio)
    files = find_masks(masks)
    folder = None if output is None else Path(output)
    if folder:
        written = [folder / case / name for case in files for name in CASE_FILES]
        refuse_overwriting([folder / "summary.csv", *written], files_in(files))
        folder.mkdir(parents=True, exist_ok=True)

    def work(case: str) -> Measurement:
        if not folder:
            return measure_case(case, None)
        with replacing_files(folder / case, CASE_FILES, source=files[case]) as staging:
            return measure_case(case, staging)

    def measure_case(case: str, place: Path | None) -> Measurement:
        mask = read_labels(files[case], needs_zero=classes is None)
        if classes is not None:
            mask = Scan(mask.voxels * np.isin(np.arange(2**16), list(classes))[mask.voxels], mask.grid)
        with ThreadPoolExecutor(1) as beside:  # the surface needs nothing of the graph
            meshing = beside.submit(write_surfaces, place, mask) if place and surfaces else None
            measurement = measure_mask(mask, spur_ratio=spur_ratio)
            if place:
                write_centrelines(place, measurement, mask)
        if meshing:
            meshing.result()
        if not measurement.summary["pieces"]:
            logger.warning("%s: The mask holds no vessel.", printable(case))
        return measurement

    outcome = run_cases(work, files, title="Measuring")
    measurements = Measurements(outcome.done, outcome.failed)
    if folder and make_way_for_table(folder / "summary.csv", outcome.done):
        write_csv(folder / "summary.csv", measurements.summary)
    return measurements
