"""Has OpenSSH remember the first key of a host that the user's known_hosts does not list, in a file of ours.

Each route has its own file, since one private address can mean different hosts behind two jump hosts.
"""

import contextlib
import os
import re
from pathlib import Path

from msgspec.structs import replace

from core.remote.generated_config import config_path
from core.remote.programs import run_program
from core.remote.target import SshTarget
from skytui.home import Home
from skytui.model.requests import Caller


async def host_key_options(home: Home, target: SshTarget, caller: Caller) -> list[str]:
    """Return the options for checking a host's key. Our file comes first, since OpenSSH adds new keys to that."""
    ours, files = _file(home, target), target.known_hosts_files
    # Under strict checking a remembered key counts for nothing, since nobody has verified it.
    strict = target.must_be_known or await _is_listed(target, caller)
    with contextlib.suppress(OSError):  # A full disk must not prevent a teardown.
        ours.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if strict:
            ours.unlink(missing_ok=True)
        elif target.host_key and not ours.exists():
            ours.write_text(f"{target.known_hosts_name.lower()} {target.host_key}\n")
    return [
        f"UserKnownHostsFile {' '.join(map(config_path, files if strict else (str(ours), *files)))}",
        f"StrictHostKeyChecking {'yes' if strict else 'accept-new'}",
        *([f"HostKeyAlias {target.host_key_alias}"] if target.host_key_alias else []),
        *("UpdateHostKeys no", "CheckHostIP no"),
    ]


def forget_if_verified(home: Home, target: SshTarget, log: str) -> None:
    """Forget the first key if the user's own files, authority or command have accepted the host."""
    found = re.search(r"debug1: Found (?:CA )?key in (.*):\d+", log)
    if found and not found[1].startswith(str(home.ssh)):
        _file(home, target).unlink(missing_ok=True)


def as_remembered(home: Home, target: SshTarget) -> SshTarget:
    """Return the target with the first key of each hop. One that the user's own files vouch for has none."""
    words = []
    with contextlib.suppress(OSError):
        words = _file(home, target).read_text(errors="replace").split()
    return replace(target, host_key=" ".join(words[1:3]) or None, jump=target.jump and as_remembered(home, target.jump))


async def _is_listed(target: SshTarget, caller: Caller) -> bool:
    for path in filter(os.path.isfile, target.known_hosts_files):
        found = await run_program(caller, "ssh-keygen", "-F", target.known_hosts_name, "-f", path, limit=30)
        if any(not line.startswith(("#", "@")) for line in found.output.splitlines()):
            return True
    return False


def _file(home: Home, target: SshTarget) -> Path:
    return home.first_host_keys / replace(target, user="").digest
