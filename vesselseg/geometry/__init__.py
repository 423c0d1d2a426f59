"""Orientation and resampling, as pure functions."""
