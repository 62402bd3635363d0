"""Logs in to the user's own hosts with their own OpenSSH, and shares that connection."""
