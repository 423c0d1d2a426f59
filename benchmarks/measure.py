"""The accuracy of `measure` on analytic vessels, and its time beside scikit-image's bare skeleton.

    python benchmarks/measure.py [MASK ...]

Each shape is drawn at random angles on isotropic, anisotropic, oblique and sheared grids of about 1 mm.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from timing import run_command, run_python

from vesselseg.analysis.measures import measure_mask
from vesselseg.io.nifti import write_nifti
from vesselseg.phantoms.generator import make_phantom

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from vessel_shapes import AXES, SHAPES, draw, shape_counts, turned

FUNCTION = """
import sys, time
from vesselseg.analysis.measurement import measure
start = time.perf_counter()
measure(sys.argv[1])
print(f"{time.perf_counter() - start:.2f} s", end="")
"""
PEER = """
import sys, time
from scipy.ndimage import distance_transform_edt
from skimage.morphology import skeletonize
from vesselseg.io.labels import read_labels
start = time.perf_counter()
scan = read_labels(sys.argv[1])
distance_transform_edt(scan.voxels, scan.grid.spacing)[skeletonize(scan.voxels)]
print(f"{time.perf_counter() - start:.2f} s", end="")
"""


def errors(shape: str, axes: np.ndarray, seed: int) -> list[float] | None:
    """The worst error in length (%), tortuosity (%) and radius (voxels), if the counts are right."""
    tubes, counts = SHAPES[shape]
    mask, grid = draw(turned(tubes, seed), axes)
    measurement = measure_mask(mask, grid.affine)
    if shape_counts(measurement) != counts:
        return None
    found = measurement.segments.sort_values("radius_mean_mm", ascending=False).fillna(1)
    tortuosities = [1 if shape == "ring" else tube.tortuosity for tube in tubes]
    return [
        100 * np.abs(found["length_mm"] / [tube.length for tube in tubes] - 1).max(),
        100 * np.abs(found["tortuosity"] / tortuosities - 1).max(),
        np.abs(found["radius_mean_mm"] - [tube.radius for tube in tubes]).max() / min(grid.spacing),
    ]


def report_accuracy(angles: int) -> None:
    for shape in SHAPES:
        trials = [errors(shape, axes, 1000 + seed) for axes in AXES.values() for seed in range(angles)]
        right = np.array([trial for trial in trials if trial])
        mean, worst = right.mean(axis=0), right.max(axis=0)
        print(
            f"{shape}: counts right in {len(right)} of {len(trials)}; mean (worst) error of length "
            f"{mean[0]:.1f} ({worst[0]:.1f})%, tortuosity {mean[1]:.1f} ({worst[1]:.1f})%, "
            f"radius {mean[2]:.2f} ({worst[2]:.2f}) voxels"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("masks", type=Path, nargs="*")
    parser.add_argument("--angles", type=int, default=5, help="per shape and grid")
    arguments = parser.parse_args()
    report_accuracy(arguments.angles)
    with tempfile.TemporaryDirectory() as folder:
        phantom, small = make_phantom("mra", shape=(96, 96, 64)), Path(folder) / "small.nii.gz"
        write_nifti(small, phantom.labels, phantom.grid)
        for mask in (small, *arguments.masks):
            print(
                f"{mask.name}: command {run_command('measure', '-i', mask, '-o', folder)}; "
                f"function without files {run_python(FUNCTION, mask).output}; "
                f"skeletonize and distance map alone {run_python(PEER, mask).output}"
            )


if __name__ == "__main__":
    main()
