"""The machine that the agent runs on: its disks, its home, who may log in, and its Docker."""
