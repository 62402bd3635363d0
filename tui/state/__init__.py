"""The app's state: its copy of the engine's records, and the user's choices."""
