"""The command line: starts the services, plays the rounds, keeps score and writes the report."""
