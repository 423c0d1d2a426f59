"""Metrics, the vessel graph, measurements and meshes."""
