"""Synthetic scans with known vessels, for the demo, the tests and the benchmarks."""
