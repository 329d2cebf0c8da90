"""`splitrange audit`: where to cut a model, and what to switch on, from real runs."""
