"""Scoring the models and the attacks against the ground truth."""
