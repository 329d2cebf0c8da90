"""`splitrange sweep`: many runs, each done once, and their comparison."""
