"""From probabilities to a mask."""
