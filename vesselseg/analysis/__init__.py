"""What can be computed from masks: scores, graphs, gaps, measurements and surfaces."""
