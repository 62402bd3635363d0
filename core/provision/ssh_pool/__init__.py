"""Runs clusters on `ssh/<pool>`: the user's own hosts, each of which is leased whole to one cluster."""
