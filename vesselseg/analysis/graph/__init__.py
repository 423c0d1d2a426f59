"""From a mask to the graph of its centrelines."""
