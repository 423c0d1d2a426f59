"""The time and size of `vesselseg report`, and `write_projections` beside a plain matplotlib script.

python benchmarks/report.py [--real SCANS PREDICTIONS REFERENCES] [--cases N ...]

The cases, phantoms by default, are repeated to fill each cohort.
"""

import argparse
import tempfile
from itertools import cycle
from pathlib import Path

from timing import run_command, run_python

from vesselseg.phantoms.dataset import write_phantom_dataset
from vesselseg.report.pairing import CaseFiles, pair_cases

FOLDERS = ("scan", "prediction", "reference")

API = """
import sys, time
from vesselseg.report.report import write_report
start = time.perf_counter()
write_report(*sys.argv[1:4], references=sys.argv[4])
print(time.perf_counter() - start)
"""
PICTURES = {
    "write_projections": """
import sys
from vesselseg.report.picture import write_projections
write_projections(*sys.argv[1:])
""",
    "nibabel and matplotlib": """
import sys
import nibabel, numpy as np
from matplotlib.figure import Figure
scan, mask = (np.asarray(nibabel.load(path).dataobj) for path in sys.argv[1:3])
figure = Figure((15, 5))
for axis, plot in enumerate(figure.subplots(1, 3)):
    plot.imshow(scan.max(axis).T, cmap="gray", origin="lower")
    plot.imshow(np.ma.masked_equal(mask.max(axis).T, 0), cmap="autumn", origin="lower")
figure.savefig(sys.argv[3])
""",
}


def link_cohort(folder: Path, cases: list[CaseFiles], count: int) -> list[Path]:
    for name in FOLDERS:
        (folder / name).mkdir(parents=True)
        for number, files in zip(range(count), cycle(cases)):
            (folder / name / f"case{number}.nii.gz").symlink_to(getattr(files, name).resolve())
    return [folder / name for name in FOLDERS]


def time_cohort(folder: Path, cases: list[CaseFiles], count: int) -> None:
    scans, predictions, references = link_cohort(folder, cases, count)
    page = folder / "report.html"
    run = run_command("report", "-i", scans, "-p", predictions, "-r", references, "-o", page)
    seconds = float(run_python(API, scans, predictions, page, references).output.split()[-1])
    print(f"{count} cases: command {run}; write_report {seconds:.2f} s; {page.stat().st_size / 1e6:.1f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--real", nargs=3, metavar="FOLDER", help="of .nii.gz scans, predictions, references")
    parser.add_argument("--cases", nargs="+", type=int, default=[1, 20, 200])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, sources = Path(name), arguments.real
        if not sources:
            dataset = write_phantom_dataset(folder / "phantoms", kind="mra", labelled=4, shape=(96, 96, 64))
            sources = [dataset / part for part in ("imagesTr", "labelsTr", "labelsTr")]
        cases = [files for files in pair_cases(*sources).cases.values() if files.scan and files.reference]
        for title, code in PICTURES.items():
            print(f"{title}: {run_python(code, cases[0].scan, cases[0].prediction, folder / 'case.png')}")
        for count in arguments.cases:
            time_cohort(folder / str(count), cases, count)


if __name__ == "__main__":
    main()
