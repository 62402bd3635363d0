"""Connects to a Kubernetes API server, and through it to a pod's SSH port."""
