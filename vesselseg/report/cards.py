"""One case's part of the page: its files read, measured, drawn and packed into its share of the size."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from vesselseg.analysis.measurements.classes import read_classes
from vesselseg.geometry.grid import Grid
from vesselseg.io.classes import Labels
from vesselseg.io.labels import read_labels
from vesselseg.io.scans import read_grid, read_scan
from vesselseg.report.figures import Figures, figures_of, measure_vessels
from vesselseg.report.packing import PackedPanel, pack_panels, pack_volume
from vesselseg.report.pairing import CaseFiles
from vesselseg.report.scene import Key, Scene, Window, make_scene
from vesselseg.report.vessels import pack_vessels

# In bytes. With the table, these keep the page within about 25 MB.
_PICTURES_BUDGET = 8e6  # for all cases together
_MASKS_BUDGET = 4e6  # likewise
_VESSELS_BUDGET = 2.5e6  # likewise
_SCAN_BUDGET = 3.5e6  # for each scan in the viewer

_NOTABLE_TILT = 3  # degrees


@dataclass(frozen=True)
class Card:
    """All that the page holds of one case."""

    figures: Figures
    facts: list[str]
    panels: list[PackedPanel]
    legends: dict[str, dict[int, Key]]
    volume: dict[str, Any]
    vessels: dict[str, Any]
    is_microscopic: bool


class _Arrays(NamedTuple):
    grid: Grid
    scan: np.ndarray | None
    mask: np.ndarray
    reference: np.ndarray | None
    labels: Labels | None


@dataclass(frozen=True)
class CardMaker:
    """The options are those of `write_report`."""

    cases: dict[str, CaseFiles]
    labels: Labels | None
    window: Window | None
    scan_data: bool
    channel: int | str | None = None

    def card(self, case: str, *, with_scan: bool) -> Card:
        """`with_scan` puts the scan's slices into the viewer."""
        arrays = self._read(self.cases[case])
        with ThreadPoolExecutor(1) as beside:
            measured = beside.submit(self._measure, arrays)
            scene = self._scene(arrays)
            panels = pack_panels(scene, _PICTURES_BUDGET / len(self.cases))
            volume = self._volume(scene, with_scan and scene.scan is not None)
        legends = {overlay.name: overlay.legend for overlay in scene.overlays}
        facts = _facts(arrays.grid, scene)
        figures, vessels = measured.result()
        return Card(figures, facts, panels, legends, volume, vessels, scene.grid.is_microscopic)

    def _measure(self, arrays: _Arrays) -> tuple[Figures, dict[str, Any]]:
        measurement = measure_vessels(arrays.grid, arrays.mask, arrays.labels)
        figures = figures_of(arrays.grid, arrays.mask, arrays.reference, arrays.labels, measurement)
        return figures, pack_vessels(measurement, arrays.grid, _VESSELS_BUDGET / len(self.cases))

    def volume_with_scan(self, case: str) -> dict[str, Any]:
        return self._volume(self._scene(self._read(self.cases[case])), True)

    def _scene(self, arrays: _Arrays) -> Scene:
        grid, scan, mask, reference, labels = arrays
        return make_scene(grid, scan, mask, reference, labels=labels, window=self.window)

    def _volume(self, scene: Scene, with_scan: bool) -> dict[str, Any]:
        budget = _MASKS_BUDGET / len(self.cases) + with_scan * _SCAN_BUDGET
        return pack_volume(scene, budget, with_scan=with_scan)

    def _read(self, files: CaseFiles) -> _Arrays:
        scan = read_scan(files.scan, channel=self.channel) if files.scan and self.scan_data else None
        grid = scan.grid if scan else read_grid(files.scan) if files.scan else None
        labels, truth = self.labels, None
        if files.reference:  # read as `evaluate` does, and else as `measure` does
            mask = read_labels(files.prediction, labels=labels, onto=grid)
            truth = read_labels(files.reference, labels=labels, onto=mask.grid).voxels
        else:
            mask, labels = read_classes(files.prediction, None, labels, needs_zero=True, onto=grid)
        return _Arrays(mask.grid, scan.voxels if scan else None, mask.voxels, truth, labels)


def length_unit(is_microscopic: bool) -> tuple[str, int]:
    """The unit in which lengths are shown, and how many of it make a millimetre."""
    return ("µm", 1000) if is_microscopic else ("mm", 1)


def _facts(stored: Grid, scene: Scene) -> list[str]:
    unit, scale = length_unit(scene.grid.is_microscopic)
    facts = [
        " × ".join(map(str, stored.shape)) + " voxels",
        " × ".join(f"{scale * edge:.3g}" for edge in stored.spacing) + f" {unit}",
    ]
    if scene.is_ct:
        facts.append("CT")
    if scene.tilt >= _NOTABLE_TILT:
        facts.append(f"shown along its own axes, which are up to {scene.tilt:.0f}° off the patient's")
    return facts
