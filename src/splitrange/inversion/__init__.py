"""Attacks that rebuild a client's images from what the aggregator sees of its update."""
