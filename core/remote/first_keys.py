"""Remembers the first key of each of the user's own hosts that their known_hosts does not list.

The file has the format of known_hosts, so that `ssh-keygen -R` forgets a host.
"""

import contextlib
import zlib
from pathlib import Path

from core.agent.folder import write_file
from core.remote.target import SshTarget


class FirstKeys:
    def __init__(self, path: Path) -> None:
        self.path = path

    def get(self, target: SshTarget) -> str | None:
        return self._read().get(name_of(target))

    def keep(self, target: SshTarget, key: str) -> None:
        known = self._read()
        if known.get(name_of(target)) != key:
            lines = "".join(f"{name} {text}\n" for name, text in (known | {name_of(target): key}).items())
            with contextlib.suppress(OSError):  # A full disk must not prevent a teardown. The next login tries again.
                self.path.parent.mkdir(mode=0o700, exist_ok=True)
                write_file(str(self.path), lines.encode())

    def _read(self) -> dict[str, str]:
        if not self.path.exists():
            return {}
        lines = map(str.split, self.path.read_text(errors="replace").splitlines())
        return {words[0]: " ".join(words[1:3]) for words in lines if len(words) >= 3}


def name_of(target: SshTarget) -> str:
    """The name includes the route, since one private address can mean different hosts behind two jump hosts."""
    name = target.known_hosts_name.lower()
    if target.jump:
        return f"{name}/via/{name_of(target.jump)}"
    return f"{name}/via/{zlib.crc32(target.proxy_command.encode()):08x}" if target.proxy_command else name
