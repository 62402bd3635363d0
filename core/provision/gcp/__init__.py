"""Runs clusters on Google Compute Engine, through its REST API."""
