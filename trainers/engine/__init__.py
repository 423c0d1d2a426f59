"""What runs a method: the loop, optimisers, checkpoints, history and calibration."""
