"""Timers, hooks, and how a node stops or ends."""
