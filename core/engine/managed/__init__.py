"""Managed jobs, which run as attempts on ordinary clusters. controller.py is the place to start reading."""
