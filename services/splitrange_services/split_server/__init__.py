"""The split server, which holds the server half."""
