"""Puts uploaded files in place, and copies files out."""
