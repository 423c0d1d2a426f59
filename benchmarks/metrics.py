"""Time Dice, NSD, ASSD and HD95 beside MONAI, and the whole `evaluate` as a function and as a command.

    python benchmarks/metrics.py [REFERENCES PREDICTIONS]

The two folders, if given, are timed as well.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from timing import run_command, run_python

from vesselseg.io.formats.nifti import write_nifti
from vesselseg.phantoms.generator import make_phantom

SHAPES = {"small": (96, 96, 64), "head": (512, 512, 100)}

READ = """
import sys, time
from vesselseg.io.labels import read_labels
scans = [read_labels(path) for path in sys.argv[1:]]
grid = scans[0].grid
"""
OURS = """
from vesselseg.analysis.metrics.scores import overlap_scores
from vesselseg.analysis.metrics.surface_distances import Surface, surface_scores
from vesselseg.analysis.sparse.voxels import VoxelSet, nonzero_points
start = time.perf_counter()
masks = [VoxelSet(nonzero_points(scan.voxels)) for scan in scans]
values = [overlap_scores(*masks, scans[0].voxels.size)["Dice"]]
scores = surface_scores(*map(Surface, masks), grid.affine[:3, :3], 1.0)
values += [scores[name] for name in ("NSD", "ASSD_mm", "HD95_mm")]
"""
MONAI = """
import torch
vars(torch.jit).setdefault("interface", lambda kind: kind)  # MONAI 1.6 needs it, and torch 2.16 lacks it
from monai import metrics
pair = [torch.from_numpy(scan.voxels > 0).contiguous()[None, None] for scan in scans[::-1]]
options = {"include_background": True, "spacing": grid.spacing}
start = time.perf_counter()
values = [
    metrics.compute_dice(*pair),
    metrics.compute_surface_dice(*pair, [1.0], **options),
    metrics.compute_average_surface_distance(*pair, symmetric=True, **options),
    metrics.compute_hausdorff_distance(*pair, percentile=95, **options),
]
"""
REPORT = 'print(time.perf_counter() - start, *(f"{float(value):.4f}" for value in values))'
FUNCTION = """
import sys, time
from vesselseg.analysis.metrics.evaluation import evaluate
start = time.perf_counter()
evaluate(*sys.argv[1:])
print(f"{time.perf_counter() - start:.2f} s", end="")
"""


def write_pair(folder: Path, shape: tuple[int, ...]) -> list[Path]:
    """The prediction is shifted by a voxel, misses a slab and has specks."""
    phantom = make_phantom("mra", shape=shape, seed=0)
    prediction = np.roll(phantom.labels, 1, axis=0)
    prediction[: shape[0] // 3] = 0
    prediction[tuple(np.random.default_rng(0).integers(0, shape, (200, 3)).T)] = 1
    files = [folder / "reference.nii.gz", folder / "prediction.nii.gz"]
    for file, voxels in zip(files, (phantom.labels, prediction), strict=True):
        write_nifti(file, voxels, phantom.grid)
    return files


def time_four_metrics(files: list[Path]) -> None:
    seconds = []
    for name, code in (("vesselseg", OURS), ("MONAI", MONAI)):
        run = run_python(READ + code + REPORT, *files)
        took, *values = run.output.splitlines()[-1].split()
        seconds.append(float(took))
        print(f"  {name}: {seconds[-1]:.3f} s (whole process {run}); Dice, NSD, ASSD, HD95:", *values)
    print(f"  {seconds[1] / seconds[0]:.1f} times as fast")


def time_evaluate(files: list[Path]) -> None:
    function, command = run_python(FUNCTION, *files).output, run_command("evaluate", *files)
    print(f"  all metrics: function {function}; command {command}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="*")
    parser.add_argument("--sizes", nargs="*", choices=SHAPES, default=list(SHAPES))
    arguments = parser.parse_args()
    for size in arguments.sizes:
        with tempfile.TemporaryDirectory() as folder:
            print(size, SHAPES[size])
            files = write_pair(Path(folder), SHAPES[size])
            time_four_metrics(files)
            time_evaluate(files)
    if arguments.folders:
        print(*arguments.folders)
        time_evaluate(arguments.folders)


if __name__ == "__main__":
    main()
