"""Attacks that steal the server half from inside a client."""
