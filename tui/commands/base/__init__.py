"""The flags, questions and output that commands share."""
