"""Worker pools: clusters that are set up once, and then take managed jobs."""
