"""Decides where a task can run, and at what price."""
