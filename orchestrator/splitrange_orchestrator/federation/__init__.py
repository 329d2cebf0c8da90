"""Driving the services through a round, and coping with those that fail."""
