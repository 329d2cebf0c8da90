"""Writing an experiment as files for Docker Compose or Kubernetes. Both start the same commands."""
