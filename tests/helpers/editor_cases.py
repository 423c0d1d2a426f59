"""A small vessel tree of known geometry, for the editor's tests. Points are (z, y, x)."""

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree

from vesselseg.annotation.editor.volume import Volume
from vesselseg.geometry.grid import Grid
from vesselseg.io.formats.nifti import write_nifti

SHAPE = (24, 48, 56)
# Stored as (i, j, k) with the first axis flipped, so that nothing works by the luck of an upright file.
GRID = Grid(SHAPE[::-1], np.array([[-1.0, 0, 0, 55], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]))


def distance_to(corners, shape=SHAPE, spacing=(1, 1, 1)):
    """Of each voxel from the line through `corners`, all in mm."""
    corners = np.array(corners, float)
    line = np.linspace(corners[:-1], corners[1:], 2 + 200 // len(corners)).reshape(-1, 3)
    places = np.indices(shape).reshape(3, -1).T * spacing
    return KDTree(line).query(places, distance_upper_bound=12)[0].reshape(shape)


TRUNK = distance_to([(12, 10, 3), (12, 10, 52)]) <= 3.2
BRANCH = (distance_to([(12, 10, 20), (12, 28, 20), (12, 42, 10)]) <= 1.6) & ~TRUNK
TWIG = (distance_to([(12, 28, 20), (12, 40, 30)]) <= 1.2) & ~BRANCH
MISSED = (distance_to([(12, 10, 40), (12, 30, 46), (12, 42, 40)]) <= 1.8) & ~TRUNK
BLOB = distance_to([(4, 30, 33), (4, 31, 33)]) <= 2.5
SPECK = distance_to([(20, 40, 50), (20, 40, 51)]) <= 0.5
DRAFT = TRUNK | BRANCH | TWIG | BLOB | SPECK


def scan_of(vessels, contrast=300, noise=10):
    noise = np.random.default_rng(0).normal(0, noise, vessels.shape)
    return (400 + contrast * gaussian_filter(vessels.astype(float), 0.6) + noise).astype(np.int16)


SCAN = scan_of(DRAFT | MISSED)


def tree(mask=DRAFT, scan=SCAN, **options):
    return Volume(scan, mask.astype(np.uint8), (1.0, 1.0, 1.0), **options)


def as_mask(keys, shape=SHAPE):
    mask = np.zeros(shape, bool)
    mask.put(keys, True)
    return mask


def dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def flipped(voxels):
    """From (z, y, x) to the file's layout."""
    return voxels.T[::-1]


def unflipped(voxels):
    return voxels[::-1].T


def write_cases(folder, names=("a",)):
    """Gives scans/ and masks/."""
    for name in names:
        write_nifti(folder / "scans" / f"{name}_0000.nii.gz", flipped(SCAN), GRID)
        write_nifti(folder / "masks" / f"{name}.nii.gz", flipped(DRAFT), GRID)
    return folder / "scans", folder / "masks"


def write_project(folder, names=("a",)):
    """An annotation project in which each case is handed out with DRAFT."""
    from vesselseg import annotate_start
    from vesselseg.annotation.project.folder import open_project
    from vesselseg.annotation.project.handout import hand_out

    annotate_start(folder / "study", write_cases(folder, names)[0], count=0, classes=["artery", "vein"])
    with open_project(folder / "study") as project:
        hand_out(project, list(names), lambda case, scan: (flipped(DRAFT).astype(np.uint8), None))
    return folder / "study"
