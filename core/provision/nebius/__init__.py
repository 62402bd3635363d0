"""Runs clusters on Nebius, through its SDK. Only `provider`, `credentials` and `offers` load without it."""
