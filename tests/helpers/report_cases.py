"""Small cohorts of known geometry for the report's tests."""

import json

import numpy as np

from vesselseg.geometry.grid import Grid
from vesselseg.io.formats.nifti import write_nifti

# The axes run towards right, anterior and superior, over 24 × 32 × 40 mm.
GRID = Grid((24, 32, 20), np.diag([1.0, 1.0, 2.0, 1.0]))


def bar(x=10, y=slice(4, 28), z=9, value=1):
    """A vessel of 3 × 3 voxels that runs from back to front."""
    mask = np.zeros(GRID.shape, np.uint8)
    mask[x : x + 3, y, z : z + 3] = value
    return mask


def scan_of(mask):
    """Tissue that is brighter towards the patient's right, with bright vessels."""
    return (np.arange(24)[:, None, None] * 4 + 200 * (mask > 0)).astype(np.int16)


def write_cohort(folder, predictions, references=None, labels=None):
    """Write scans/, masks/ and truths/, and give the first two."""
    for case, mask in predictions.items():
        write_nifti(folder / "scans" / f"{case}_0000.nii.gz", scan_of(bar()), GRID)
        write_nifti(folder / "masks" / f"{case}.nii.gz", mask, GRID)
    for case, mask in (references or {}).items():
        write_nifti(folder / "truths" / f"{case}.nii.gz", mask, GRID)
    if labels:
        content = {"channel_names": {"0": "MRA"}, "labels": labels, "file_ending": ".nii.gz"}
        (folder / "dataset.json").write_text(json.dumps(content))
    return folder / "scans", folder / "masks"
