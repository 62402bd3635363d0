"""Puts records into words and styles, for the app and the commands."""
