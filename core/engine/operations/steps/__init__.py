"""The steps that launches, starts and teardowns are made of."""
