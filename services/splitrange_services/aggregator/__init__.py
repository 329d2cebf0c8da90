"""The aggregator, which averages the clients' updates."""
