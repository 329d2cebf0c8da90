"""Typed settings, read from TOML and `--set`. Imports no torch, so that mistakes are reported at once."""
