"""An annotation project's files and state."""
