"""The outputs that a node keeps until they have been downloaded."""
