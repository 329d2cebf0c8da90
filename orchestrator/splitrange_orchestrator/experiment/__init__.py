"""From what the user asked for to an experiment that can run, and all that only the orchestrator knows of it."""
