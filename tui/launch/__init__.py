"""The launch form: picking a task, overriding it, and the plan and request that come of that."""
