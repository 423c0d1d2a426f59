"""All that knows nnU-Net's plans, checkpoints, networks and preprocessing."""
