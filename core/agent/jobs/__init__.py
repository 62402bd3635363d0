"""The queue, and the processes that run a job."""
