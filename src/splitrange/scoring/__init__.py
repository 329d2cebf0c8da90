"""Scores, which need the ground truth and so belong to the referee alone."""
