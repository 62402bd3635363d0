"""Runs on nodes as one zipapp. It uses only the standard library of Python 3.8."""
