"""Brings the outputs of jobs home, and keeps their machines until they have arrived."""
