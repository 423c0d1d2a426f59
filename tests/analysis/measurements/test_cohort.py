import json

import networkx as nx
import nibabel
import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
import trimesh
from scipy import ndimage
from vessel_shapes import AXES, Tube, draw, line, ring, turned

from vesselseg.analysis.measurements.cohort import measure
from vesselseg.cli.main import main
from vesselseg.errors import InputError

LASSO = turned([Tube(ring(12), 2), Tube(line((12, 0, 0), (35, 0, 0)), 2, label=5)], seed=4)


def save(path, mask, affine, unit="mm"):
    image = nibabel.Nifti1Image(mask, affine)
    image.header.set_xyzt_units(unit)
    path.parent.mkdir(exist_ok=True)
    nibabel.save(image, path)
    return path


@pytest.fixture(scope="module", params=["mm", "micron"])
def written(request, tmp_path_factory):
    """The mask's file, its case's output folder, and the mm in one of its units."""
    folder = tmp_path_factory.mktemp("measured")
    mask, grid = draw(LASSO, AXES["oblique"])
    file = save(folder / "lasso.nii.gz", mask, grid.affine, request.param)
    assert main(["measure", "-i", file, "-o", folder / "out"]) == 0
    return file, folder / "out/lasso", 1 if request.param == "mm" else 1e-3


def values_at(file, lps_points):
    """ITK places a volume in LPS as 3D Slicer does."""
    image = sitk.ReadImage(file)
    return np.array([image[image.TransformPhysicalPointToIndex(list(point))] for point in lps_points])


def test_tables_and_graph_agree(written):
    _, folder, mm = written
    summary = pd.read_csv(folder.parent / "summary.csv").iloc[0]
    assert summary[["case", "segments", "branch_points", "end_points", "loops"]].tolist() == [
        "lasso",
        2,
        1,
        1,
        1,
    ]
    assert summary["length_mm"] == pytest.approx(sum(tube.length for tube in LASSO) * mm, rel=0.02)
    segments = pd.read_csv(folder / "segments.csv", dtype={"name": str})
    assert segments["volume_mm3"].sum() / summary["volume_mm3"] == pytest.approx(1)
    graph = nx.read_graphml(folder / "graph.graphml")
    assert (len(graph), graph.number_of_edges(), nx.number_of_selfloops(graph)) == (2, 2, 1)
    assert graph.size("length_mm") == pytest.approx(summary["length_mm"])
    assert dict(graph.nodes(data="kind")) == {"1": "branch", "2": "end"}
    for _, _, edge in graph.edges(data=True):
        row = segments.iloc[edge["segment"] - 1].dropna().to_dict()
        assert {name: value for name, value in edge.items() if name != "id"} == pytest.approx(row)


def test_the_centreline_image_is_one_line_inside_the_mask(written):
    file, folder, _ = written
    mask, image = nibabel.load(file), nibabel.load(folder / "centreline.nii.gz")
    numbers = np.asarray(image.dataobj)
    assert np.array_equal(image.affine, mask.affine) and set(numbers.ravel()) == {0, 1, 2}
    assert mask.get_fdata()[numbers > 0].all()
    assert ndimage.label(numbers, np.ones((3, 3, 3)))[1] == 1


def test_markups_and_surfaces_line_up_with_the_scan_in_lps(written):
    file, folder, mm = written
    markups = json.loads((folder / "centreline.mrk.json").read_text())["markups"]
    assert [markup["type"] for markup in markups] == ["Fiducial", "Fiducial", "Curve", "Curve"]
    assert values_at(file, [point["position"] for one in markups for point in one["controlPoints"]]).all()
    for name in ("surface.stl", "surface.ply"):
        mesh = trimesh.load(folder / name)
        assert mesh.is_volume
        assert values_at(file, mesh.vertices - 1.2 * mm * mesh.vertex_normals).all()
        assert not values_at(file, mesh.vertices + 1.2 * mm * mesh.vertex_normals).mean() > 0.02


def test_the_stl_holds_the_normals_of_the_ply(written):
    with (written[1] / "surface.stl").open("rb") as file:
        stored = trimesh.exchange.stl.load_stl_binary(file)["face_normals"]
    assert stored == pytest.approx(trimesh.load(written[1] / "surface.ply").face_normals, abs=1e-3)


def test_chosen_classes_without_writing(written):
    measurements = measure(str(written[0]), classes=[5])
    assert measurements.summary[["segments", "loops"]].to_numpy().tolist() == [[1, 0]]
    assert measurements.done["lasso"].classes["label"].tolist() == [5]


def test_a_bad_or_empty_case_leaves_no_older_files(tmp_path, capsys):
    mask, grid = draw([Tube(line((0, 0, 0), (20, 0, 0)), 2)])
    files = [save(tmp_path / "in" / f"{case}.nii.gz", mask, grid.affine) for case in ("bad", "empty", "good")]
    measure(tmp_path / "in", tmp_path / "out")
    files[0].write_bytes(b"")
    save(files[1], mask * 0, grid.affine)
    assert main(["measure", "-i", tmp_path / "in", "-o", tmp_path / "out"]) == 1
    assert "empty: The mask holds no vessel" in capsys.readouterr().err
    assert pd.read_csv(tmp_path / "out/summary.csv")["pieces"].tolist() == [0, 1]
    assert not list(tmp_path.glob("out/bad/[!.]*"))
    assert [file.parent.name for file in tmp_path.glob("out/*/surface.stl")] == ["good"]


def test_an_input_is_not_overwritten(tmp_path):
    file = save(tmp_path / "centreline/centreline.nii.gz", np.ones((3, 3, 9), np.uint8), np.eye(4))
    with pytest.raises(InputError, match="overwrite"):
        measure(file, tmp_path)
