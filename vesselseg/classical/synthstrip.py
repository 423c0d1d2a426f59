"""FreeSurfer's skull stripper (Hoopes et al. 2022), run as a program."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from vesselseg.errors import InputError
from vesselseg.geometry.grid import Grid
from vesselseg.io.formats.nifti import write_nifti
from vesselseg.io.labels import read_mask
from vesselseg.io.scans import Scan


def find_synthstrip() -> str:
    program = shutil.which("mri_synthstrip")
    if program is None:
        raise InputError(
            "mri_synthstrip is not on the PATH. Install and set up FreeSurfer, or use --brain-mask classical."
        )
    return program


def synthstrip_mask(scan: Scan) -> np.ndarray:
    """The brain as mri_synthstrip outlines it, on the scan's grid."""
    grid = Grid(scan.grid.shape, scan.grid.affine)  # in mm, whatever unit the file had
    with tempfile.TemporaryDirectory() as folder:
        image, mask = Path(folder, "scan.nii.gz"), Path(folder, "brain.nii.gz")
        write_nifti(image, scan.voxels, grid)
        run = subprocess.run(
            [find_synthstrip(), "-i", image, "-m", mask],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
        if run.returncode or not mask.exists():
            raise InputError(
                f"mri_synthstrip made no mask (exit status {run.returncode}): {run.stdout.strip()[-400:]}\n"
                "Check FreeSurfer's set-up, or use --brain-mask classical."
            )
        return read_mask(mask, grid)
