import numpy as np
import pytest
import trimesh
from io_builders import save
from vessel_shapes import AXES, draw, fork, turned

from vesselseg.cli.main import main


@pytest.mark.parametrize("axes", ["anisotropic", "oblique"])
def test_open_ends_are_flat_and_square_to_their_vessels(tmp_path, axes):
    tubes = turned(fork(50), seed=2)
    mask, grid = draw(tubes, AXES[axes])
    file = save(tmp_path / "fork.nii.gz", mask, grid.affine)
    assert main(["measure", "-i", file, "-o", tmp_path, "--open-ends"]) == 0
    mesh = trimesh.load(tmp_path / "fork/surface.stl")
    assert mesh.body_count == 1 and mesh.is_winding_consistent and mesh.euler_number == 2 - 3
    rims = [rim * (-1, -1, 1) for rim in mesh.outline().discrete]
    assert len(rims) == 3
    for tube in tubes:
        rim = min(rims, key=lambda rim: np.linalg.norm(rim[0] - tube.curve[-1]))
        _, spreads, directions = np.linalg.svd(rim - rim.mean(axis=0))
        assert spreads[2] < 1e-3
        assert abs(directions[2] @ (tube.curve[-1] - tube.curve[0])) / tube.length > np.cos(np.radians(5))
        assert np.linalg.norm(rim - rim.mean(axis=0), axis=1).mean() == pytest.approx(tube.radius, rel=0.1)
        assert np.linalg.norm(rim.mean(axis=0) - tube.curve[-1]) < 2 * tube.radius
