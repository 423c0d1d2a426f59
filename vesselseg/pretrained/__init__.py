"""The built-in model: its weights, how it is applied, and the recipe that makes it."""
