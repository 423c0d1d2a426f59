import numpy as np
import pandas as pd
import pytest
from io_builders import save
from vessel_shapes import AXES, draw, fork

from vesselseg import measure
from vesselseg.cli.main import main


def test_densities_by_region_from_a_map_in_another_axis_order(tmp_path):
    mask, grid = draw(fork(60), AXES["oblique"])
    y = grid.to_patient(np.moveaxis(np.indices(grid.shape), 0, -1))[..., 1]
    regions = np.select([y < -10, y < 20], [4, 1000], 0).astype(np.uint16)
    file = save(tmp_path / "fork.nii.gz", mask, grid.affine)
    atlas = save(tmp_path / "atlas.nii.gz", regions.T, grid.affine[:, [2, 1, 0, 3]])
    assert main(["measure", "-i", file, "-o", tmp_path / "out", "--regions", atlas, "--no-surface"]) == 0
    table = pd.read_csv(tmp_path / "out/regions.csv")
    sizes = np.array([(regions == number).sum() for number in (4, 1000)]) * grid.voxel_volume
    assert table[["case", "region", "branch_points"]].to_numpy().tolist() == [
        ["fork", 4, 0],
        ["fork", 1000, 1],
    ]
    lengths = np.array([30, 10 + 2 * 20 / np.cos(np.radians(30))])
    assert table["length_density_per_mm2"].tolist() == pytest.approx(lengths / sizes, rel=0.03)
    assert table["branch_density_per_mm3"].tolist() == pytest.approx([0, 1] / sizes, rel=1e-4)
    assert table["volume_fraction"].tolist() == pytest.approx([mask[regions == n].mean() for n in (4, 1000)])

    measure(file, tmp_path / "out", surfaces=False)
    assert not (tmp_path / "out/regions.csv").exists() and not (tmp_path / "out/fork/regions.csv").exists()
