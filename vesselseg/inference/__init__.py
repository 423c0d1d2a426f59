"""The model file, the sliding-window predictor and post-processing."""
