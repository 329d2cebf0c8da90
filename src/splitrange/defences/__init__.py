"""Defences against the attacks."""
