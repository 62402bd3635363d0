"""Serves clients on other machines: their files, logs, ports and shells."""
