"""The accuracy of `measure` on analytic vessels, and its time beside scikit-image, SciPy and skan.

    python benchmarks/measure.py [--skan PYTHON_ENV] [MASK ...]

Each shape is drawn at random angles on isotropic, anisotropic, oblique and sheared grids of about 1 mm.
PYTHON_ENV holds skan and nibabel. The peer writes one table of branches, with no pruning, fit or surface.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from timing import run_command, run_process, run_python

from vesselseg.analysis.measurements.tables import measure_mask
from vesselseg.io.formats.nifti import write_nifti
from vesselseg.phantoms.generator import make_phantom

sys.path.append(str(Path(__file__).parents[1] / "tests" / "helpers"))
from vessel_shapes import AXES, SHAPES, draw, shape_counts, turned

FUNCTION = """
import sys, time
import nibabel
from vesselseg.analysis.measurements.cohort import measure
start = time.perf_counter()
measure(sys.argv[1])
print(f"{time.perf_counter() - start:.2f} s", end="")
"""
PEER = """
import sys, time
import nibabel, numpy, skan
from scipy.ndimage import distance_transform_edt, find_objects
from skimage.morphology import skeletonize

def branches(mask, spacing):
    mask = numpy.pad(mask[find_objects(mask.view(numpy.uint8))[0]], 1)
    radii = distance_transform_edt(mask, spacing) * skeletonize(mask)
    return skan.summarize(skan.Skeleton(radii, spacing=spacing), separator="_")

branches(numpy.ones((9, 3, 3), bool), (1.0, 1.0, 1.0))  # skan compiles on its first call
start = time.perf_counter()
image = nibabel.load(sys.argv[1])
table = branches(numpy.asarray(image.dataobj) != 0, tuple(map(float, image.header.get_zooms())))
print(f"{time.perf_counter() - start:.2f} s", end="")
table.to_csv(sys.argv[2])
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


def report_time(mask: Path, folder: Path, skan: Path | None) -> None:
    command, function = run_command("measure", "-i", mask, "-o", folder), run_python(FUNCTION, mask)
    print(f"{mask.name}: command {command}; function without files {function.output}")
    if skan:
        peer = run_process(skan / "bin/python", "-c", PEER, mask, folder / "branches.csv")
        print(f"  skan: process {peer}; function after import and compiling {peer.output}")
        print(f"  the command is {peer.seconds / command.seconds:.1f} times as fast")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("masks", type=Path, nargs="*")
    parser.add_argument("--skan", type=Path, metavar="PYTHON_ENV", help="also time the peer")
    parser.add_argument("--angles", type=int, default=5, help="per shape and grid; 0 only times")
    arguments = parser.parse_args()
    if arguments.angles:
        report_accuracy(arguments.angles)
    with tempfile.TemporaryDirectory() as folder:
        phantom, small = make_phantom("mra", shape=(96, 96, 64)), Path(folder) / "small.nii.gz"
        write_nifti(small, phantom.labels, phantom.grid)
        for mask in (small, *arguments.masks):
            report_time(mask, Path(folder), arguments.skan)


if __name__ == "__main__":
    main()
