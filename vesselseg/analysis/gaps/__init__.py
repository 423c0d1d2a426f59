"""Finding and bridging breaks in a mask."""

from vesselseg.analysis.gaps.bridges import Bridge, draw_bridges, find_bridges

__all__ = ["Bridge", "draw_bridges", "find_bridges"]
