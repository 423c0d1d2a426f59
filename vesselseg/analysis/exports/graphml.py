"""The tables of nodes and segments as a GraphML file."""

from html import escape
from pathlib import Path

import pandas as pd

from vesselseg.io.files import atomic_path

_HEADER = """<?xml version="1.0" encoding="utf-8"?>
<graphml xmlns="http://graphml.graphdrawing.org/xmlns" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" \
xsi:schemaLocation="http://graphml.graphdrawing.org/xmlns http://graphml.graphdrawing.org/xmlns/1.0/graphml.xsd">
"""
_TYPES = {"b": "boolean", "i": "long", "u": "long", "f": "double"}  # by NumPy's kind. All else is text.


def write_graphml(path: Path, nodes: pd.DataFrame, segments: pd.DataFrame) -> None:
    """An undirected graph with an edge for each segment. Each cell that is not empty is an attribute.

    It is written column by column, as networkx's writer takes several times as long.
    """
    node_keys, node_data = _attributes("node", nodes)
    edge_keys, edge_data = _attributes("edge", segments)
    edges = zip(segments["start_node"], segments["end_node"], segments["segment"], edge_data, strict=True)
    with (
        atomic_path(path) as partial,
        partial.open("w", encoding="utf-8", errors="xmlcharrefreplace") as file,
    ):
        file.writelines([_HEADER, *node_keys, *edge_keys, '<graph edgedefault="undirected">\n'])
        for node, data in zip(nodes["node"], node_data, strict=True):
            file.write(f'<node id="{node}">{data}</node>\n')
        for start, end, segment, data in edges:
            file.write(f'<edge source="{start}" target="{end}" id="{segment}">{data}</edge>\n')
        file.write("</graph>\n</graphml>\n")


def _attributes(element: str, table: pd.DataFrame) -> tuple[list[str], list[str]]:
    """A <key> for each column that has values, and the <data> of each row."""
    keys, columns = [], []
    for number, (name, column) in enumerate(table.dropna(axis=1, how="all").items()):
        key, kind = f"{element[0]}{number}", _TYPES.get(column.dtype.kind, "string")
        keys.append(f'<key id="{key}" for="{element}" attr.name="{name}" attr.type="{kind}"/>\n')
        cells = (column.map(escape, na_action="ignore") if kind == "string" else column).tolist()
        columns.append([f'<data key="{key}">{cell}</data>' if cell == cell else "" for cell in cells])
    return keys, list(map("".join, zip(*columns, strict=True)))
