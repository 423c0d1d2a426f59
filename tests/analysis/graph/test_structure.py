import numpy as np
import pytest

from vesselseg.analysis.graph.structure import Graph
from vesselseg.analysis.graph.tracing import fuse

# A path 0-1-2-3 that forks at 3, and a ring 6-7-8.
PLACES = np.array([[x, y, 0.0] for x, y in [(0, 0), (1, 0), (3, 0), (6, 0), (6, 4), (6, -5)]])
PLACES = np.vstack([PLACES, [[20, 0, 0], [23, 0, 0], [23, 4, 0]]])
LINKS = np.array([[0, 1], [1, 2], [2, 3], [3, 4], [3, 5], [6, 7], [7, 8], [8, 6]])


def graph_of(links):
    return Graph(links, np.full(len(links), 2), PLACES[links.ravel()], links.ravel() + 1.0)


@pytest.mark.parametrize("seed", range(5))
def test_fusing_joins_chains_and_rings_in_any_order_and_direction(seed):
    random = np.random.default_rng(seed)
    graph = fuse(graph_of(random.permuted(random.permutation(LINKS), axis=1)))
    order = np.argsort(graph.lengths)
    assert graph.lengths[order].tolist() == [4, 5, 6, 12]
    assert graph.counts[order].tolist() == [2, 2, 4, 4]
    assert np.sort(graph.nodes[order[:3]]).tolist() == [[3, 4], [3, 5], [0, 3]]
    assert np.array_equal(graph.points[graph.arm_points], PLACES[graph.arm_nodes])


def test_places_along_a_segment_stop_at_its_ends():
    graph = fuse(graph_of(LINKS))
    places, radii = graph.along(np.array([0, 0, 0, 1]), np.array([-1, 2, 99, 1]))
    assert places[:, :2].tolist() == [[0, 0], [2, 0], [6, 0], [6, 1]]
    assert radii.tolist() == [1, 2.5, 4, 4.25]
