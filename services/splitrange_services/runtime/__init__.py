"""What every service runs on: its process, its worker thread, its metrics and its checkpoint."""
