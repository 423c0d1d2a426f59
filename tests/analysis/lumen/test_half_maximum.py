import nibabel
import numpy as np
import pytest
from vessel_shapes import CLINICAL_AXES, Pipe, narrowed

from vesselseg import InputError, measure_mask

FINE = CLINICAL_AXES["isotropic"]


def diameter(mask, grid, scan):
    return measure_mask(mask, grid.affine, scan=scan).classes["diameter_mean_mm"][0]


@pytest.mark.parametrize("axes", CLINICAL_AXES)
@pytest.mark.parametrize(("radius", "contrast"), [(1.2, 300), (3, -40)])
def test_thick_and_thin_masks_give_the_scans_diameter(radius, contrast, axes):
    thick, grid = Pipe(radius + 0.6, 20).draw(CLINICAL_AXES[axes], seed=2)
    thin = Pipe(0.7 * radius, 20).holds(grid.to_patient(np.moveaxis(np.indices(grid.shape), 0, -1)))
    scan = 100 + contrast * Pipe(radius, 20).image(grid)
    diameters = [diameter(mask, grid, scan) for mask in (thick, thin)]
    assert diameters == pytest.approx([2 * radius] * 2, abs=0.1)
    assert diameters[0] == pytest.approx(diameters[1], rel=0.02)


def test_the_scan_shows_a_stenosis_that_the_mask_has_missed():
    mask, grid = Pipe(3).draw(FINE)
    summary = measure_mask(mask, grid.affine, scan=narrowed(3, 60, 10).image(grid)).summary
    assert summary["stenosis_percent"] == pytest.approx(60, abs=5)


def test_noise_makes_no_stenosis():
    mask, grid = Pipe(2).draw(FINE)
    summary = measure_mask(mask, grid.affine, scan=Pipe(2).image(grid, noise=0.3)).summary
    assert summary["stenosis_percent"] == 0 and summary["radius_mean_mm"] == pytest.approx(2, abs=0.15)


def test_bone_beside_a_vessel_and_a_scan_on_another_grid():
    mask, grid = Pipe(2.4, 20).draw(FINE)
    _, other = Pipe(6, 20).draw(0.4 * np.eye(3), seed=5)
    bone = other.to_patient(np.moveaxis(np.indices(other.shape), 0, -1))[..., 1] > 2.6
    scan = nibabel.Nifti1Image(Pipe(2, 20).image(other) + 3 * bone, other.affine)
    assert diameter(mask, grid, scan) == pytest.approx(4, abs=0.2)


@pytest.mark.parametrize("noise", [0, 1])
def test_a_scan_without_the_vessels_is_refused(noise):
    mask, grid = Pipe(2, 20).draw(FINE)
    with pytest.raises(InputError, match="belong together"):
        diameter(mask, grid, np.random.default_rng(0).normal(0, noise, grid.shape))
