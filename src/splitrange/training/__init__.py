"""What a client and the split server compute in a step."""
