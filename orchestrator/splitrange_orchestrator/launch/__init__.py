"""Where the services are, and starting them on this machine."""
