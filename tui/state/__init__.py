"""What the app knows: its copy of the engine's records, and the user's choices."""
