"""A run's folder: its formats, and how they are written and read."""
