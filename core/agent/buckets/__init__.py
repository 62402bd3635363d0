"""Mounts, copies and flushes a task's buckets."""
