"""Choosing the cases and places that are most worth correcting."""
