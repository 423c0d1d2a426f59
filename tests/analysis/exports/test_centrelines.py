import morphio
import numpy as np
import pytest
from io_builders import save
from vessel_shapes import AXES, Tube, draw, fork, line, ring, turned
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkIOXML import vtkXMLPolyDataReader

from vesselseg import measure
from vesselseg.analysis.measurements.columns import XYZ

LASSO = [Tube(ring(10) + np.array([0, 0, 15]), 1.5), Tube(line((10, 0, 15), (30, 0, 15)), 2)]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """The folder and the measurement of a fork and, apart from it, a loop on a stalk."""
    folder = tmp_path_factory.mktemp("centrelines")
    mask, grid = draw(turned([*fork(70), *LASSO], seed=1), AXES["anisotropic"])
    file = save(folder / "two.nii.gz", mask, grid.affine)
    return folder / "two", measure(file, folder, surfaces=False).done["two"]


def test_vtk_reads_the_vtp(written):
    folder, measurement = written
    reader = vtkXMLPolyDataReader()
    reader.SetFileName(str(folder / "centreline.vtp"))
    reader.Update()
    lines = reader.GetOutput()
    assert lines.GetNumberOfLines() == len(measurement.segments) == 5
    radii = vtk_to_numpy(lines.GetPointData().GetArray("MaximumInscribedSphereRadius"))
    for index, (_, path) in enumerate(measurement.points.groupby("segment")):
        cell = lines.GetCell(index)
        assert vtk_to_numpy(cell.GetPoints().GetData()) == pytest.approx(path[XYZ].to_numpy() * (-1, -1, 1))
        assert radii[cell.GetPointId(2)] == pytest.approx(path["radius_mm"].iloc[2], rel=0.15)
    assert vtk_to_numpy(lines.GetCellData().GetArray("length_mm")) == pytest.approx(
        measurement.segments["length_mm"]
    )


def test_morphio_reads_the_swc(written):
    folder, measurement = written
    trees = morphio.Morphology(folder / "centreline.swc", warning_handler=morphio.WarningHandlerCollector())
    assert sorted(len(root.children) for root in trees.root_sections) == [0, 2]
    length = sum(np.linalg.norm(np.diff(part.points, axis=0), axis=1).sum() for part in trees.sections)
    assert length == pytest.approx(measurement.summary["length_mm"], rel=1e-4)
    trunk = next(root for root in trees.root_sections if root.children)
    assert trunk.points[0] == pytest.approx(turned(fork(70), seed=1)[0].curve[-1], abs=1)
    assert trunk.diameters == pytest.approx(6, abs=0.3)
