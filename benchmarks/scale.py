"""How time and memory grow: a scan of ten times the usual size, and a dataset of 1,000 cases.

python benchmarks/scale.py [scan] [cases]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from timing import run_command

from vesselseg.geometry.grid import Grid
from vesselseg.io.formats.nifti import write_nifti
from vesselseg.phantoms.dataset import write_phantom_dataset
from vesselseg.phantoms.generator import make_phantom


def plan_and_train(root: Path, cases: int) -> Path:
    dataset = write_phantom_dataset(root / f"cases{cases}", kind="mra", labelled=cases, shape=(64, 64, 64))
    planning = run_command("plan-and-preprocess", "-d", dataset, "--workdir", root / "work")
    training = run_command("train", dataset, "all", "--steps", 300, "--workdir", root / "work")
    print(f"{cases} cases: planning {planning}; 300 steps of training {training}", flush=True)
    return root / "work" / dataset.name / "UNetTrainer"


def large_scan(root: Path, model: Path) -> None:
    usual = make_phantom("mra", shape=(512, 512, 100))
    large = np.tile(usual.image, (2, 2, 3))[:, :, :250]
    runs = []
    for name, voxels in (("usual", usual.image), ("large", large)):
        write_nifti(root / f"{name}.nii.gz", voxels, Grid(voxels.shape, usual.grid.affine))
        runs.append(run_command("predict", "-i", root / f"{name}.nii.gz", "-o", root / "masks", "-m", model))
        print(f"{' × '.join(map(str, voxels.shape))}: {runs[-1]}", flush=True)
    print(f"Ten times the voxels take {runs[1].seconds / runs[0].seconds:.1f} times as long.")


if __name__ == "__main__":
    parts = sys.argv[1:] or ["scan", "cases"]
    with tempfile.TemporaryDirectory() as folder:
        small_model = plan_and_train(Path(folder), 50)
        if "scan" in parts:
            large_scan(Path(folder), small_model)
        if "cases" in parts:
            plan_and_train(Path(folder), 1000)
