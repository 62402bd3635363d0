"""Runs a node's jobs and shells in a Docker container."""
