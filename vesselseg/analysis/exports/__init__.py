"""A measured mask as files for other programs."""
