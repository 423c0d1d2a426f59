"""Scans, label maps and datasets on disk."""
