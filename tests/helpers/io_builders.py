"""Small files for the tests of vesselseg.io, written by other libraries than the code under test."""

from itertools import permutations, product

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from vesselseg.errors import InputError
from vesselseg.geometry.grid import Grid

SECRET = "Doe^Jane"
LAYOUTS = [np.column_stack(pair) for pair in product(permutations(range(3)), product((1, -1), repeat=3))]
VOXELS = np.arange(5 * 6 * 7, dtype=np.int16).reshape(5, 6, 7)
MASK = (VOXELS % 7 == 3).astype(np.uint8) * (VOXELS > 50)


def oblique(spacing=(0.5, 0.75, 2.0), degrees=(10, -15, 20)):
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix() * spacing
    affine[:3, 3] = np.multiply(spacing, (-20, 31, 7))
    return affine


AFFINE = oblique()
GRID = Grid(VOXELS.shape, AFFINE)


def save(path, voxels=VOXELS, affine=AFFINE):
    """NIfTI through nibabel, anything else through SimpleITK."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if ".nii" in path.name:
        nib.Nifti1Image(voxels, affine, dtype=voxels.dtype).to_filename(path)
    else:
        sitk.WriteImage(itk_image(voxels, affine), str(path), useCompression="zipped" in path.name)
    return path


def itk_image(voxels=VOXELS, affine=AFFINE):
    lps = np.diag([-1, -1, 1, 1]) @ affine
    spacing = np.linalg.norm(lps[:3, :3], axis=0)
    image = sitk.GetImageFromArray(voxels.T)
    image.SetSpacing(spacing.tolist())
    image.SetDirection((lps[:3, :3] / spacing).ravel().tolist())
    image.SetOrigin(lps[:3, 3].tolist())
    return image


def reoriented(voxels, affine, layout):
    image = nib.Nifti1Image(voxels, affine, dtype=voxels.dtype).as_reoriented(layout)
    return np.asarray(image.dataobj), image.affine


def edit_header(path, **fields):
    """Set raw fields of an unzipped NIfTI-1 file."""
    content = path.read_bytes()
    header = nib.Nifti1Header(content[:348], check=False)
    for name, value in fields.items():
        header[name] = value
    path.write_bytes(header.binaryblock + content[348:])
    return path


def refusal(read, *arguments, **options):
    """The message with which a call is refused."""
    with pytest.raises(InputError) as caught:
        read(*arguments, **options)
    assert SECRET not in str(caught.value)
    return str(caught.value)


def assert_is_scan(scan, voxels=VOXELS, affine=AFFINE):
    np.testing.assert_array_equal(scan.voxels, voxels)
    np.testing.assert_allclose(scan.grid.affine, affine, atol=1e-4 * np.abs(affine[:3, :3]).max())
    assert scan.voxels.dtype.isnative
    assert scan.voxels.flags.writeable
