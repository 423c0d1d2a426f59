"""Lengths, diameters and other measurements of a vessel tree, as tables and files."""
