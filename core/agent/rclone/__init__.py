"""The rclone program, and the process that serves one bucket."""
