"""Learns the key of this node's own SSH server, for its peers to pin."""

import subprocess


def scan(address: str, port: int) -> str:
    """The server is asked, since its config may be unreadable and may name any file."""
    for kind in ("ed25519", "ecdsa", "rsa"):
        command = ["ssh-keyscan", "-t", kind, "-p", str(port), address]
        words = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True).stdout
        for line in words.splitlines():
            if not line.startswith("#"):
                return " ".join(line.split()[1:3])
    raise OSError(f"the SSH server at {address} shows ssh-keyscan no host key")
