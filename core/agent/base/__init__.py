"""The small parts that the whole agent shares."""
