"""The accuracy of `measure` on analytic vessels, and its time beside scikit-image, SciPy and skan.

    python benchmarks/measure.py [--skan PYTHON_ENV] [--pair MASK MASK SCAN] [MASK ...]

Each shape is drawn at random angles on isotropic and anisotropic grids. Each MASK is timed, and its stenoses
are counted. PYTHON_ENV holds skan and nibabel. The peer writes one table of branches, with no pruning, fit,
cross-sections or surface. A pair is two masks of one scan, whose diameters are compared.
"""

import argparse
import sys
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree
from timing import run_command, run_process, run_python

from vesselseg.analysis.measurements.columns import XYZ
from vesselseg.analysis.measurements.tables import measure_mask
from vesselseg.io.formats.nifti import write_nifti
from vesselseg.phantoms.generator import make_phantom

sys.path.append(str(Path(__file__).parents[1] / "tests" / "helpers"))
from vessel_shapes import (
    AXES,
    CLINICAL_AXES,
    SHAPES,
    Pipe,
    Tube,
    aorta,
    companions,
    draw,
    end_errors,
    fork,
    helix,
    horn,
    measured,
    narrowed,
    shape_counts,
    surface_errors,
    turned,
)

# Radius in mm, percent, and whole length in mm. Every lumen is at least two voxels wide.
LESIONS = [
    *((3, 70, 4, {}), (3, 70, 10, {}), (3, 50, 6, {}), (1.6, 50, 8, {}), (2, 25, 8, {}), (2, 50, 30, {})),
    *((3, 60, 8, {"eccentric": True}), (2.5, 50, 8, {"taper": 0.015, "place": 5}), (2, -80, 10, {})),
]
AWKWARD = {
    "hollow": Pipe(5, bore=3.5),
    "bored": Pipe(5, bore=1),
    "flared": horn(12),
    "trumpet-shaped": horn(15, 6),
    "flat": Pipe(3, flatness=2.5),
}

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


def spread(errors: list[float], unit: str) -> str:
    return f"{np.mean(np.abs(errors)):.2g} ({np.max(np.abs(errors)):.2g}){unit}"


def report_ends(angles: int) -> None:
    """On a grid of 1 mm."""
    for radius in (1.2, 1.6, 2, 2.5, 3):
        cut, rounded = (
            [end_errors(radius, flat, AXES["isotropic"], 1000 + seed) for seed in range(2 * angles)]
            for flat in (True, False)
        )
        print(
            f"radius {radius} mm: error of a cut end {spread(cut, ' mm')}, rounded {spread(rounded, ' mm')}"
        )


def report_lumen(angles: int) -> None:
    """On grids of 0.5 mm, and of 0.4 × 0.4 × 0.8 mm."""
    poses = [(axes, 1000 + seed) for axes in CLINICAL_AXES.values() for seed in range(angles)]

    def both_ways(pipe: Pipe, axes: np.ndarray, seed: int) -> list:
        mask, grid = pipe.draw(axes, seed)
        return [measure_mask(mask, grid.affine, scan=scan) for scan in (None, pipe.image(grid))]

    lesions, tapers, diameters = [], [], []
    for pose in poses:
        for radius, percent, length, options in LESIONS:
            column = "stenosis_percent" if percent > 0 else "widening_percent"
            found = both_ways(narrowed(radius, percent, length, **options), *pose)
            lesions.append([one.summary[column] - abs(percent) for one in found])
        for radius in (1.2, 2, 3):
            pipe = Pipe(lambda x, radius=radius: radius * (1 - 0.012 * x))
            found = both_ways(pipe, *pose)
            tapers.append([one.summary["stenosis_percent"] for one in found])
            points = [one.points.query("measured") for one in found]
            diameters.append(
                [(one["diameter_mm"] - 2 * pipe.radii(one["x_mm"])).abs().mean() for one in points]
            )
    for way, source in enumerate(("mask", "scan")):
        errors = np.array(lesions)[:, way]
        print(
            f"from the {source}: {(np.abs(errors) <= 5).sum()} of {len(errors)} lesions within 5 points; "
            f"error {spread(errors, ' points')}; "
            f"healthy tapers read up to {np.nanmax(np.array(tapers)[:, way]):.0f}%; "
            f"error of a section's diameter {spread(np.array(diameters)[:, way], ' mm')}"
        )
    for name, pipe in AWKWARD.items():
        found = [measured(pipe, *pose).summary for pose in poses]
        errors = [one["length_mm"] - pipe.length for one in found if one["segments"] == 1]
        print(
            f"{name} vessel: whole in {len(errors)} of {len(found)}; error of length {spread(errors, ' mm')}"
        )


def report_branching(angles: int) -> None:
    curvatures, forks, branches = [], [], []
    for axes in AXES.values():
        for seed in range(1000, 1000 + angles):
            segments = measured(turned([Tube(helix(10, 12, 2), 2)], seed), axes).segments
            curvatures.append(100 * (segments["curvature_mean_per_mm"][0] * (10 + (6 / np.pi) ** 2 / 10) - 1))
            for angle in (45, 110):
                forks.append(
                    measured(turned(fork(angle), seed), axes).nodes["bifurcation_angle_deg"].max() - angle
                )
            branches.append(shape_counts(measured(turned(aorta(2, 12), seed), axes)) == [3, 1, 3, 0, 1])
    print(f"error of a helix's curvature {spread(curvatures, '%')}, of a fork's angle {spread(forks, '°')}")
    print(f"a 12 mm branch of an aorta: counts right in {sum(branches)} of {len(branches)}")
    for tilt in (15, 45):
        normals, area = surface_errors(tilt)
        print(f"surface at {tilt}° to 2.5 mm slices: normals off by {normals:.0f}°, area by {area - 1:+.1%}")


def report_contacts(angles: int) -> None:
    """Two classes side by side, against each measured alone."""
    for overlap in (0, 0.1, 0.2):
        right, errors = [], []
        for radii, axes, seed in product([(1.6, 1.6), (3, 3), (2, 3), (5, 2)], AXES.values(), range(angles)):
            mask, grid = draw(turned(companions(*radii, overlap), 1000 + seed), axes)
            found = measure_mask(mask, grid.affine)
            right.append(shape_counts(found) == [2, 0, 4, 0, 2])
            if right[-1]:
                alone = [measure_mask(mask == one, grid.affine).summary["radius_mean_mm"] for one in (1, 2)]
                errors += list(100 * (found.classes["radius_mean_mm"] / alone - 1))
        print(
            f"two classes that overlap by {overlap:.0%}: counts right in {sum(right)} of {len(right)}; "
            f"error of diameter {spread(errors, '%')}"
        )


def report_agreement(first: Path, second: Path, scan: Path) -> None:
    """Over the segments of the first mask that have ten measured points which the second mask has too."""
    for source in (None, scan):
        one, other = (measure_mask(mask, scan=source).points.query("measured") for mask in (first, second))
        distances, nearest = KDTree(other[XYZ]).query(one[XYZ])
        shared = one.assign(other=other["diameter_mm"].to_numpy()[nearest])[distances < one["radius_mm"]]
        means = shared.groupby("segment")[["diameter_mm", "other"]].mean()[
            shared.groupby("segment").size() >= 10
        ]
        gaps = (means["other"] / means["diameter_mm"] - 1).abs()
        print(
            f"{first.name}, from the {'scan' if source else 'masks'}: "
            f"{(gaps < 0.05).mean():.0%} of {len(gaps)} "
            "segments agree within 5%"
        )


def report_time(mask: Path, folder: Path, skan: Path | None) -> None:
    command, function = run_command("measure", "-i", mask, "-o", folder), run_python(FUNCTION, mask)
    print(f"{mask.name}: command {command}; function without files {function.output}")
    found = measure_mask(mask)
    segments, grades = found.segments, found.segments["stenosis_percent"]
    print("  " + ", ".join(f"{found.summary[name]} {name}" for name in ("branch_points", "loops", "pieces")))
    print(
        f"  {len(grades)} segments, {grades.count()} graded: "
        f"{(grades > 0).sum()} with a stenosis, {(grades >= 50).sum()} of 50% or more; "
        f"{segments['ungraded_narrowings'].sum()} ungraded narrowings"
    )
    if skan:
        peer = run_process(skan / "bin/python", "-c", PEER, mask, folder / "branches.csv")
        print(f"  skan: process {peer}; function after import and compiling {peer.output}")
        print(f"  the command is {peer.seconds / command.seconds:.1f} times as fast")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("masks", type=Path, nargs="*")
    parser.add_argument("--skan", type=Path, metavar="PYTHON_ENV", help="also time the peer")
    parser.add_argument("--pair", type=Path, nargs=3, action="append", default=[], metavar="FILE")
    parser.add_argument("--angles", type=int, default=5, help="per shape and grid; 0 only times")
    arguments = parser.parse_args()
    if arguments.angles:
        for report in (report_accuracy, report_ends, report_lumen, report_branching, report_contacts):
            report(arguments.angles)
    for pair in arguments.pair:
        report_agreement(*pair)
    with tempfile.TemporaryDirectory() as folder:
        phantom, small = make_phantom("mra", shape=(96, 96, 64)), Path(folder) / "small.nii.gz"
        write_nifti(small, phantom.labels, phantom.grid)
        for mask in (small, *arguments.masks):
            report_time(mask, Path(folder), arguments.skan)


if __name__ == "__main__":
    main()
