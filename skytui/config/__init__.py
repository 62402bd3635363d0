"""Reads config.yaml and ssh_node_pools.yaml."""
