"""A mask as a list of voxels, so that work grows with the vessels and not with the scan."""
