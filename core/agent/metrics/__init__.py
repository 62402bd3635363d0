"""Measures a node's CPUs, memory, disk and GPUs."""
