"""The key service, which alone can decrypt."""
