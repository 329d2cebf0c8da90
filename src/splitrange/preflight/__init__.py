"""Checking settings against each other, the data and the model, and resolving `auto`, before anything starts."""
