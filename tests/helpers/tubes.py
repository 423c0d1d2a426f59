"""Straight tubes with known geometry, for the tests of the classical methods."""

import nibabel as nib
import numpy as np
from scipy.ndimage import gaussian_filter


def axis_distance(shape, spacing=(1, 1, 1), direction=(1, 0, 0)):
    """Each voxel's distance in mm from a line through the voxel at `shape // 2`."""
    points = (np.moveaxis(np.indices(shape), 0, -1) - np.array(shape) // 2) * spacing
    return np.linalg.norm(np.cross(points, np.array(direction) / np.linalg.norm(direction)), axis=-1)


def scanned(mask, *, tissue=100, blood=400, noise=10):
    """A blurred and noisy picture of a mask."""
    image = tissue + (blood - tissue) * gaussian_filter(mask.astype(float), 0.6)
    return (image + np.random.default_rng(0).normal(0, noise, mask.shape)).astype(np.float32)


def dice(found, true):
    return 2 * np.sum((found > 0) & (true > 0)) / (np.sum(found > 0) + np.sum(true > 0))


def save(path, voxels, affine=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(voxels, np.eye(4) if affine is None else affine), path)
    return path


def load(path):
    return np.asarray(nib.load(path).dataobj)
