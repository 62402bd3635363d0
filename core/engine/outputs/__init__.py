"""Downloads the outputs of jobs, and keeps their machines until the outputs have arrived."""
