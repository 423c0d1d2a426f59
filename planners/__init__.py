"""Fingerprint a dataset, and turn the fingerprint into a plan."""
