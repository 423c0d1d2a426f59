"""Synthetic patches of every kind of scan at once, on which the built-in model is trained.

None has to look real. Whatever differs between real scans is drawn from a wider range than they span, so
that only the shape of a vessel is left to learn. Lengths are in voxels, and arrays are (z, y, x).
"""
