"""A party's state as JSON and tensors, for checkpoints: all that it can reach from a few objects."""
