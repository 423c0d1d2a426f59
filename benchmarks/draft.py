"""Frangi and `vesselseg draft` beside SimpleITK and scikit-image, and the drafts' Dice on labelled datasets.

python benchmarks/draft.py [--peers ...] [--sizes ...] [--heads DATASET] [--datasets DATASET] [--phantoms N]
                           [--liver LiverCT] [--dark SCAN LABEL] [--methods ...]

`--sizes` with no size skips the timings.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import shifts
from robustness import dice, read_form
from timing import run_command, run_python

from vesselseg.datasets.finding import find_masks, find_scans
from vesselseg.io.labels import read_mask
from vesselseg.io.scans import read_scan
from vesselseg.phantoms.dataset import write_phantom_dataset
from vesselseg.pretrained.draft import METHODS, draft_scan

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


def scores_of(scan: object, true: np.ndarray, methods: list[str], **options: object) -> list[float]:
    return [dice(draft_scan(scan, method=method, **options).mask > 0, true) for method in methods]


def show(name: str, dices: list[float], methods: list[str]) -> None:
    print(
        f"  {name}:",
        ", ".join(f"{one} {value:.3f}" for one, value in zip(methods, dices, strict=True)),
        flush=True,
    )


def score(dataset: Path, methods: list[str], *, each: bool = True) -> None:
    print(dataset.name)
    scans, scores = find_scans(dataset / "imagesTr"), []
    for case, path in find_masks(dataset / "labelsTr").items():
        scan = read_scan(scans[case][0])
        scores.append(scores_of(scan, read_mask(path, scan.grid), methods))
        if each:
            show(case, scores[-1], methods)
    show("mean Dice", np.mean(scores, axis=0), methods)


def score_forms(heads: Path, names: list[str]) -> None:
    """The last labelled head, as other sites would deliver it."""
    plain = read_form(heads, max(find_masks(heads / "labelsTr")))
    for name in names:
        form = shifts.FORMS[name](plain)
        show(
            name,
            scores_of(form.scan, form.label, ["combined"], affine=np.diag([*form.spacing, 1])),
            ["combined"],
        )


def score_liver(dataset: Path, methods: list[str]) -> None:
    scan = read_scan(dataset / "imagesTr" / "liver_01_0000.nii.gz")
    veins, liver = (read_mask(dataset / name / "liver_01.nii.gz", scan.grid) for name in ("veins", "liver"))
    show("the veins inside the liver", scores_of(scan, veins & liver, methods, region=liver), methods)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", nargs="*", choices=list(FILTERS)[1:], default=list(FILTERS)[1:])
    parser.add_argument("--sizes", nargs="*", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--datasets", nargs="*", type=Path, default=[], help="nnU-Net raw datasets to score")
    parser.add_argument("--heads", nargs="*", type=Path, default=[], help="the same, of head MRA")
    parser.add_argument(
        "--phantoms", type=int, default=0, help="also score so many varied phantoms of two kinds"
    )
    parser.add_argument("--forms", nargs="*", choices=shifts.FORMS, default=list(shifts.FORMS)[1:])
    parser.add_argument("--liver", type=Path, help="case 1 of 3D-IRCADb-01, with veins/ and liver/")
    parser.add_argument("--dark", nargs=2, type=Path, metavar=("SCAN", "LABEL"))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    arguments = parser.parse_args()
    methods = arguments.methods
    with tempfile.TemporaryDirectory() as folder:
        for size in arguments.sizes:
            time_size(size, arguments.peers, Path(folder))
        for kind in ("mra", "microscopy") if arguments.phantoms else ():
            options = {"kind": kind, "shape": (64, 64, 48), "variety": 0.5, "seed": 11}
            score(
                write_phantom_dataset(Path(folder, kind), labelled=arguments.phantoms, **options),
                methods,
                each=False,
            )
    for dataset in arguments.heads + arguments.datasets:
        score(dataset, methods)
        if dataset in arguments.heads:
            score_forms(dataset, arguments.forms)
    if arguments.liver:
        score_liver(arguments.liver, methods)
    if arguments.dark:
        scan = read_scan(arguments.dark[0])
        show(
            "dark vessels",
            scores_of(scan, read_mask(arguments.dark[1], scan.grid), methods, dark=True),
            methods,
        )


if __name__ == "__main__":
    main()
