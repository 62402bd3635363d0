"""Runs clusters on `local`, where each node is a folder of this machine behind its own SSH server."""
