"""The shell, variables and tools that a task's scripts start with."""
