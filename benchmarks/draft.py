"""Frangi and `vesselseg draft` beside SimpleITK and scikit-image, and the drafts' Dice on labelled datasets.

python benchmarks/draft.py [--peers ...] [--sizes ...] [--heads DATASET] [--datasets DATASET] [--phantoms N]

`--sizes` with no size skips the timings.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from timing import run_command, run_python

from vesselseg.classical.brain import brain_mask
from vesselseg.classical.methods import METHODS
from vesselseg.datasets.finding import find_masks, find_scans
from vesselseg.io.labels import read_mask
from vesselseg.io.scans import read_scan
from vesselseg.phantoms.dataset import write_phantom_dataset
from vesselseg.pretrained.draft import draft_scan

SHAPES = {"small": (96, 96, 64), "head": (512, 512, 100)}

PHANTOM = """
import sys
import numpy as np
from vesselseg.io.formats.nifti import write_nifti
from vesselseg.phantoms.generator import make_phantom
phantom = make_phantom(shape=[int(size) for size in sys.argv[3:]])
write_nifti(sys.argv[1], phantom.image, phantom.grid)
np.save(sys.argv[2], phantom.image.T.astype(np.float32))
"""
# Each filter gets the same array and four scales, and prints the seconds that it took.
FILTER = """
import sys, time
import numpy as np
{imports}
volume, scales = np.load(sys.argv[1]), (1, 2, 3, 4)
start = time.perf_counter()
{work}
print(time.perf_counter() - start)
"""
OBJECTNESS = """
image, best = sitk.GetImageFromArray(volume), np.zeros_like(volume)
for scale in scales:
    blurred = sitk.SmoothingRecursiveGaussian(image, float(scale))
    tubes = sitk.ObjectnessMeasure(blurred, gamma=100 / scale**2, scaleObjectnessMeasure=False)
    np.maximum(best, sitk.GetArrayViewFromImage(tubes), out=best)
"""
FILTERS = {
    "vesselseg": (
        "from vesselseg.classical.frangi import frangi",
        "frangi(volume, (1, 1, 1), scales, gamma=100)",
    ),
    "simpleitk": ("import SimpleITK as sitk", OBJECTNESS),
    "scikit-image": ("from skimage.filters import frangi", "frangi(volume, scales, black_ridges=False)"),
}
API = "import sys; from vesselseg.pretrained.draft import draft_scan; draft_scan(sys.argv[1])"


def time_size(size: str, peers: list[str], folder: Path) -> None:
    scan, array = folder / f"{size}.nii.gz", folder / f"{size}.npy"
    run_python(PHANTOM, scan, array, *SHAPES[size])  # apart, as a child inherits its parent's peak memory
    print(f"{size}, {'×'.join(map(str, SHAPES[size]))}")
    seconds = {}
    for name in ["vesselseg", *peers]:
        imports, work = FILTERS[name]
        run = run_python(FILTER.format(imports=imports, work=work), array)
        seconds[name] = float(run.output.split()[-1])
        ratio = seconds[name] / seconds["vesselseg"]
        print(
            f"  Frangi at 4 scales, {name}: {seconds[name]:.2f} s ({ratio:.1f}× ours), {run.peak_gb:.2f} GB"
        )
    print(f"  draft_scan, whole process: {run_python(API, scan)}")
    for flags in ([], ["--brain-mask", "classical"]):
        run = run_command("draft", "-i", scan, "-o", folder / "drafts", *flags)
        print(f"  {' '.join(['vesselseg draft', *flags])}: {run}")


def score(dataset: Path, is_head: bool) -> None:
    print(dataset.name)
    scans, scores = find_scans(dataset / "imagesTr"), []
    for case, path in find_masks(dataset / "labelsTr").items():
        scan = read_scan(scans[case][0])
        true = read_mask(path, scan.grid)
        masks = (draft_scan(scan, method=method).mask > 0 for method in METHODS)
        scores.append([2 * (mask & true).sum() / (mask.sum() + true.sum()) for mask in masks])
        kept = f"; the brain mask keeps {brain_mask(scan)[true].mean():.1%} of the label" if is_head else ""
        print(f"  {case}: {describe(scores[-1])}{kept}")
    print(f"  mean Dice: {describe(np.mean(scores, axis=0))}")


def describe(dices: list[float]) -> str:
    return ", ".join(f"{method} {dice:.3f}" for method, dice in zip(METHODS, dices, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", nargs="*", choices=list(FILTERS)[1:], default=list(FILTERS)[1:])
    parser.add_argument("--sizes", nargs="*", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--datasets", nargs="*", type=Path, default=[], help="nnU-Net raw datasets to score")
    parser.add_argument("--heads", nargs="*", type=Path, default=[], help="the same, of head MRA")
    parser.add_argument("--phantoms", type=int, default=0, help="also score so many varied head phantoms")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for size in arguments.sizes:
            time_size(size, arguments.peers, Path(folder))
        if arguments.phantoms:
            options = {"kind": "mra", "shape": (64, 64, 48), "variety": 0.5, "seed": 11}
            score(
                write_phantom_dataset(Path(folder, "Phantoms"), labelled=arguments.phantoms, **options), False
            )
    for dataset in arguments.heads + arguments.datasets:
        score(dataset, dataset in arguments.heads)


if __name__ == "__main__":
    main()
