"""Plain networks that know nothing of training, and their registry."""
