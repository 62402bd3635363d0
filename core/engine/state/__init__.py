"""The engine's live records, each of which is stored before anyone sees it."""
