import numpy as np
import pytest
from vessel_shapes import (
    AXES,
    CLINICAL_AXES,
    STRAIGHT,
    Pipe,
    Tube,
    aorta,
    blobs,
    horn,
    line,
    measured,
    shape_counts,
    turned,
)

from vesselseg import measure_mask
from vesselseg.analysis.graph.pruning import merge_junctions
from vesselseg.analysis.graph.structure import Graph
from vesselseg.errors import InputError


@pytest.mark.parametrize("axes", ["isotropic", "anisotropic"])
def test_a_short_branch_of_an_aorta_stays(axes):
    measurement = measured(turned(aorta(2, 12), seed=1), AXES[axes])
    assert shape_counts(measurement) == [3, 1, 3, 0, 1]
    assert sorted(measurement.segments["diameter_mean_mm"]) == pytest.approx([4, 25, 25], abs=0.4)
    assert measurement.summary["length_mm"] == pytest.approx(60 + 24.5, rel=0.04)


def test_a_bump_is_no_branch_unless_the_spur_ratio_is_lowered():
    def branch_points(**options):
        tubes = [Tube(STRAIGHT, 7), Tube(line((30, 0, 0), (30, 9.5, 0)), 2)]
        return measured(tubes, **options).summary["branch_points"]

    assert (branch_points(), branch_points(spur_ratio=0.3)) == (0, 1)
    with pytest.raises(InputError, match="spur ratio"):
        branch_points(spur_ratio=-1)


@pytest.mark.parametrize("axes", CLINICAL_AXES)
@pytest.mark.parametrize("pipe", [horn(8), horn(12), Pipe(3, 30, flatness=2.5)], ids=["horn", "bell", "flat"])
def test_a_flared_or_flat_end_is_one_end_on_its_cut(pipe, axes):
    measurement = measured(pipe, CLINICAL_AXES[axes], seed=11)
    assert shape_counts(measurement) == [1, 0, 2, 0, 1]
    assert measurement.summary["length_mm"] == pytest.approx(30, abs=1.5)


def test_two_short_links_between_branch_points_leave_no_loop():
    places = np.array([[-20, 0, 0], [0, 0, 0], [1, 0, 0], [21, 0, 0], [0, 20, 0]], float)
    nodes = np.array([[0, 1], [1, 2], [1, 2], [2, 3], [1, 4]])
    graph = merge_junctions(Graph(nodes, np.full(5, 2), places[nodes.ravel()], np.full(10, 2.0)), voxel=1)
    assert sorted(graph.degrees) == [1, 1, 1, 3, 3, 3]
    assert graph.lengths == pytest.approx([20.5, 20.5, 20], abs=0.01)


@pytest.mark.parametrize("seed", [3, 4, 17])
def test_every_loop_of_a_rough_mask_is_long_enough_to_go_round_a_hole(seed):
    segments = measure_mask(blobs(seed), np.eye(4)).segments
    assert segments.query("start_node == end_node and length_mm < 6").empty
