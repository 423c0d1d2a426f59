"""From a folder of scans to a labelled dataset, round by round."""
