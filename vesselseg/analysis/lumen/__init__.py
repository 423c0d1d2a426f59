"""Cross-sections of the vessels along their centrelines, and the stenoses and widenings in them."""
