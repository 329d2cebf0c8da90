"""A run from start to end. Read `loop.py` first."""
