"""A user's image files: listing them, and decoding them into the cache."""
