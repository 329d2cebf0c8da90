"""Channels, and the forms in which tensors and updates cross them."""
