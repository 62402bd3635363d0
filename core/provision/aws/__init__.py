"""Runs clusters on Amazon EC2 and EBS. Only `session` imports boto3, and only threads import `session`."""
