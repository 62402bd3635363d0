"""Makes skytui's own SSH keys."""

from pathlib import Path

import asyncssh

from core.agent.base.folder import write_file


def own_key(path: Path) -> str:
    """Make the key if there is none, and return its public half."""
    if not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_file(str(path), asyncssh.generate_private_key("ssh-ed25519").export_private_key())
    return public_text(asyncssh.read_private_key(path))


def public_text(key: asyncssh.SSHKey) -> str:
    return " ".join(key.export_public_key().decode().split()[:2])
