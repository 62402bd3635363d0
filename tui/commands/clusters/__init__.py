"""The commands that work on clusters and their jobs."""
