"""Starts a task's script the way SkyPilot's users expect: in an interactive bash, after ~/.bashrc."""

from __future__ import annotations

import contextlib
import os
import subprocess
from typing import NamedTuple

from ..base.folder import remove_file, write_file

_VARIABLE_PREFIX = "SKYTUI_SET_"
# `conda` and `module` are functions, which a nested bash has only if they are exported with their helpers.
EXPORT_FUNCTIONS = """\
if declare -F __conda_activate; then
    export -f conda __conda_{activate,reactivate,exe,hashr} __add_sys_prefix_to_path
fi >/dev/null 2>&1
export -f mamba micromamba __mamba_{exe,wrap,hashr,xctivate} module ml _module_raw 2>/dev/null || :
"""
# Until its first line, output goes nowhere: that drops bash's complaints about having no terminal and whatever
# .bashrc prints. The variables come under a prefix and are exported here, so that they win over .bashrc's.
# An interactive bash ignores SIGTERM until the trap is set, so it then checks that it has not been withdrawn.
_STARTER = """\
exec 1>&"$SKYTUI_OUTPUT" 2>&1
eval "exec $SKYTUI_OUTPUT>&-"
set +emu +o history
trap 'exit 143' TERM
[ -e "$SKYTUI_SCRIPT.start" ] || exit 143
: >"$SKYTUI_SCRIPT.began"
for skytui_name in "${!SKYTUI_SET_@}"; do
    export "${skytui_name#SKYTUI_SET_}=${!skytui_name}"
    unset "$skytui_name"
done
[ -z "$SKYTUI_WRAPPERS" ] || PATH=$SKYTUI_WRAPPERS:$PATH
@EXPORT_FUNCTIONS@
builtin cd -- "$SKYTUI_WORKDIR" || exit
unset HISTFILE SKYTUI_OUTPUT SKYTUI_WORKDIR SKYTUI_WRAPPERS skytui_name
. "$SKYTUI_SCRIPT"
""".replace("@EXPORT_FUNCTIONS@", EXPORT_FUNCTIONS).encode()
# This shell is the script's parent, so that a script that kills its parent does not hit the agent. It also raises the
# limit on open files, which data loaders need. macOS may refuse its own hard limit.
PARENT = 'trap : HUP INT QUIT TERM; ulimit -Sn hard || ulimit -Sn 10240; bash "$@"; exit $?'


def inherited_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith("SSH_")}


class Script(NamedTuple):
    path: str
    workdir: str
    variables: dict[str, str]
    marks: dict[str, str]  # These are set from the very start, where other processes can see them.
    defaults: dict[str, str]  # They are set before .bashrc, which may use or change them.
    wrappers: str = ""  # This folder comes first on PATH.

    def write(self, text: str) -> None:
        os.makedirs(os.path.dirname(self.path), exist_ok=True)
        write_file(self.path, text.encode())
        write_file(self.path + ".start", _STARTER)

    def environment(self) -> dict[bytes, bytes]:
        """Return the variables that the starter needs, apart from its output descriptor."""
        added = {_VARIABLE_PREFIX + name: value for name, value in self.variables.items()}
        added.update(self.marks, HISTFILE=os.devnull, SKYTUI_SCRIPT=self.path, SKYTUI_WORKDIR=self.workdir)
        added.update(SKYTUI_WRAPPERS=self.wrappers)
        return {name.encode(): value.encode(errors="surrogateescape") for name, value in added.items()}

    def start(self, output: int, *, bashrc: bool = True) -> subprocess.Popen[bytes]:
        os.makedirs(self.workdir, exist_ok=True)
        given = {**inherited_environment(), **self.defaults}
        inherited = {os.fsencode(name): os.fsencode(value) for name, value in given.items()}
        return subprocess.Popen(
            ["bash", "-p", "-c", PARENT, "bash", *([] if bashrc else ["--norc"]), "-i", self.path + ".start"],
            env={**inherited, **self.environment(), b"SKYTUI_OUTPUT": b"%d" % output},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[output],
            start_new_session=True,
        )

    def began(self) -> bool:
        """Return False if .bashrc never came back, as with `exec zsh`. A withdrawn script must not be tried again."""
        return os.path.exists(self.path + ".began") or not os.path.exists(self.path + ".start")

    def withdraw(self) -> None:
        """Keep the script from starting if it has not yet, and erase its text, which may hold a secret."""
        remove_file(self.path + ".start")
        with contextlib.suppress(OSError):
            os.truncate(self.path, 0)  # A shell that is about to read it would complain if it were gone.
