"""Exact sums of updates under homomorphic encryption."""
