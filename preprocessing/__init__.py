"""Apply a plan to a scan and undo it; keep the results in a cache."""
