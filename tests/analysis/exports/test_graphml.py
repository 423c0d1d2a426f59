import networkx as nx
import numpy as np
import pandas as pd
from vessel_shapes import Tube, fork, line, measured, ring

from vesselseg import measure_mask
from vesselseg.analysis.exports.graphml import write_graphml


def read_back(folder, nodes, segments):
    write_graphml(folder / "graph.graphml", nodes, segments)
    return nx.read_graphml(folder / "graph.graphml", node_type=int, force_multigraph=True)


def typed(row):
    return {name: (type(value), value) for name, value in row.items() if pd.notna(value)}


def test_networkx_reads_back_each_cell_with_its_type(tmp_path):
    twice_joined = [Tube(ring(8), 1.5), *(Tube(line((x, 0, 0), (2.5 * x, 0, 0)), 1.5) for x in (-8, 8))]
    found = measured([*twice_joined, *(Tube(one.curve - (0, 0, 12), 2) for one in fork(60, arm=15))])
    name = 'artère <"A"> & B'
    nodes, segments = found.nodes.assign(name=name), found.segments.assign(name=name)
    graph = read_back(tmp_path, nodes, segments)
    assert (len(graph), graph.number_of_edges(), nx.Graph(graph).number_of_edges()) == (8, 7, 6)
    for row in nodes.to_dict("records"):
        assert typed(graph.nodes[row["node"]]) == typed(row)
    for row in segments.to_dict("records"):
        edge = graph.edges[row["start_node"], row["end_node"], row["segment"]]
        assert typed(edge) == typed(row)
        assert len(edge) == len(typed(row)) < len(row)


def test_an_empty_mask_gives_an_empty_graph(tmp_path):
    found = measure_mask(np.zeros((4, 4, 4), np.uint8), np.eye(4))
    assert len(read_back(tmp_path, found.nodes, found.segments)) == 0
