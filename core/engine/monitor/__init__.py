"""Follows running clusters, and brings their records in line with their nodes and providers."""
