"""Tiny annotation projects, and a stand-in for the person at the editor."""

import numpy as np

from vesselseg import annotate_status
from vesselseg.annotation.project.folder import read_project
from vesselseg.geometry.grid import Grid
from vesselseg.io.formats.nifti import write_nifti
from vesselseg.io.formats.slicer import write_segmentation
from vesselseg.io.labels import read_labels
from vesselseg.io.scans import Scan, read_grid

SHAPE = (28, 24, 20)
AFFINE = np.array([[-0.5, 0, 0, 7], [0, 0.5, 0, -3], [0, 0, 0.6, 11], [0, 0, 0, 1]])
QUICK = {"patch_size": [16, 16, 16], "batch_size": 2, "calibrate": False}


def quick(trainer="HessNetTrainer", steps=2):
    return {"trainer": trainer, "steps": steps, "settings": QUICK}


def tube_scan(seed, gain=1.0, affine=AFFINE):
    """A bright tube along the first axis, and its label."""
    random = np.random.default_rng(seed)
    _, rows, planes = np.indices(SHAPE)
    label = np.hypot(rows - random.uniform(8, 16), planes - random.uniform(7, 13)) < 2.2
    voxels = gain * (130 + 300 * label + random.normal(0, 10, SHAPE))
    return Scan(voxels.astype(np.int16), Grid(SHAPE, affine)), label.astype(np.uint8)


def write_scans(root, gains=(1, 1, 1, 1), affine=AFFINE):
    """The cases a, b, c, ... in scans/, and their labels in truth/."""
    for seed, gain in enumerate(gains):
        scan, label = tube_scan(seed, gain, affine)
        write_nifti(root / "scans" / f"{chr(97 + seed)}.nii.gz", scan.voxels, scan.grid)
        write_nifti(root / "truth" / f"{chr(97 + seed)}.nii.gz", label, scan.grid)
    return root / "scans"


def voxels_of(path):
    return read_labels(path).voxels


def edited_draft(project, case, *voxels):
    drawn = voxels_of(read_project(project).draft(case)).copy()
    for voxel in voxels:
        drawn[voxel] = 1
    return drawn


def save_in_editor(project, case, voxels, name):
    case_folder = project / "to_correct" / case
    grid = read_grid(case_folder / f"{case}_scan.nii.gz")
    if name.endswith(".seg.nrrd"):
        write_segmentation(case_folder / name, voxels, grid, read_project(project).labels)
    else:
        write_nifti(case_folder / name, voxels, grid)
    return case_folder / name


def column(project, name):
    return annotate_status(project).cases.set_index("case")[name].to_dict()


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
