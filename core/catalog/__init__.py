"""Loads the clouds' price lists, and finds the machines in them that meet a task's needs."""
