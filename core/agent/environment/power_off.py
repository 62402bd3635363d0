"""Notices that a managed job asks for its node to be powered off.

Some providers cannot tell that from a failure, and none can tell which of a worker's jobs it was. So a wrapper of sudo
has it put on the job's record first, which keeps the job from being recovered and run again.
"""

from __future__ import annotations

import contextlib
import os
import shlex
import shutil

from ..base.folder import NodeFolder, write_file
from ..base.processes import JOB_MARK
from .job_ssh import wrapper

# The rank adopts the orphan, whose end wakes it. The last second lets a connected engine hear of it.
_SUDO = """\
powers_off='^(-[^ ]+ )*([^ ]*/)?((ba)?sh -c |systemctl (-[^ ]+ )*)?(poweroff|halt|shutdown|init 0)( |$)'
later_or_never='(poweroff|halt|shutdown).* (-[rck]|--reboot|--show|--help|[+]([2-9]|[0-9][0-9]+)|[0-9]+:[0-9]+)( |$)'
if [[ $* =~ $powers_off && ! $* =~ $later_or_never ]]; then
    job=${@MARK@#*/}
    request=@ROOT@/power-off.${job%%/*}
    if true >"$request"; then
        (sleep 0.1 &)
        for _ in {1..100}; do [ ! -e "$request" ] || sleep 0.1; done
        sleep 1
    fi 2>/dev/null
fi
exec sudo "$@"
""".replace("@MARK@", JOB_MARK)


def wrappers(folder: NodeFolder) -> str:
    """Return the folder that has to come first on the job's PATH, if there is a sudo to wrap."""
    if not shutil.which("sudo"):
        return ""
    programs = f"{folder.root}/managed-bin"
    with contextlib.suppress(OSError):  # Writing the job's script reports a full disk.
        os.makedirs(programs, exist_ok=True)
        write_file(f"{programs}/sudo", wrapper(programs, _SUDO.replace("@ROOT@", shlex.quote(folder.root))), 0o700)
    return programs


def request(folder: NodeFolder, job_id: int) -> str:
    """Return the path of the file that holds the job's sudo back for as long as it exists."""
    return f"{folder.root}/power-off.{job_id}"
