"""Reaches nodes over SSH: connections, the agent's channel, file sync and the generated config."""

import warnings

# Importing asyncssh touches algorithms that cryptography has deprecated, and that we never choose.
warnings.filterwarnings("ignore", module=r"asyncssh\.")
