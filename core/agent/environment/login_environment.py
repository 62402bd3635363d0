"""Finds what a login adds to the environment on a pool's host, such as `module` from /etc/profile.d.

The profiles run in a shell of their own, so that one that hangs or starts another shell cannot stop a job.
"""

from __future__ import annotations

import contextlib
import glob
import os
import signal
import subprocess
import tempfile
import time

from ..base.commands import DETACHED
from ..base.folder import NodeFolder, read_json, write_json
from .scripts import EXPORT_FUNCTIONS, inherited_environment

_LIMIT = 15
_KEPT_SECONDS = 300  # Profiles can take a second, which is too long to wait for each job.
_OWN_FILES = (".bash_profile", ".bash_login", ".profile", ".bashrc")
# These belong to one shell or session. TMOUT would also cut a script's `read` short.
_LEFT_OUT = ("_", "SHLVL", "PWD", "OLDPWD", "TMOUT", "SHELLOPTS", "BASHOPTS")
# The first report stands if the user's own profile never returns.
_READ_PROFILES = f"""\
skytui_report() {{
{EXPORT_FUNCTIONS}
command -p env -0 >|"$skytui_file"
}}
skytui_file=$1
shift
. /etc/profile
skytui_report
for skytui_profile in ~/.bash_profile ~/.bash_login ~/.profile; do
    if [ -r "$skytui_profile" ]; then . "$skytui_profile"; break; fi
done
skytui_report
"""


def additions(folder: NodeFolder) -> dict[str, str]:
    """Return the variables and exported functions that a login has and an SSH command lacks."""
    paths = ["/etc/profile", *sorted(glob.glob("/etc/profile.d/*")), *(f"{folder.home}/{name}" for name in _OWN_FILES)]
    stamps = {}
    for path in paths:
        with contextlib.suppress(OSError):
            stamps[path] = os.stat(path).st_ctime_ns
    record = f"{folder.root}/login.json"
    kept = read_json(record)
    if not kept or kept["stamps"] != stamps or abs(time.time() - kept["at"]) > _KEPT_SECONDS:
        kept = {"stamps": stamps, "at": time.time(), "variables": {}}
        with contextlib.suppress(OSError):  # Writing the script reports a full disk.
            kept["variables"] = _read_profiles(folder)
            write_json(record, kept)
    return dict(kept["variables"])


def _read_profiles(folder: NodeFolder) -> dict[str, str]:
    before = inherited_environment()
    with tempfile.NamedTemporaryFile(dir=folder.root) as report:
        command = ["bash", "--noprofile", "--norc", "--login", "-c", _READ_PROFILES, "bash", report.name]
        shell = subprocess.Popen(command, env=before, cwd=folder.home, **DETACHED)
        try:
            shell.wait(_LIMIT)
        except subprocess.TimeoutExpired:
            os.killpg(shell.pid, signal.SIGKILL)
        pairs = (entry.partition("=") for entry in os.fsdecode(report.read()).split("\0")[:-1])
    after = {name: value for name, _, value in pairs if name and name not in _LEFT_OUT}
    if "PATH" in after:  # Debian's /etc/profile starts it afresh.
        after["PATH"] = ":".join(dict.fromkeys(f"{after['PATH']}:{before.get('PATH', os.defpath)}".split(":")))
    return {name: value for name, value in after.items() if value != before.get(name)}
