"""A file for each screen, and the frame and parts that they share."""
