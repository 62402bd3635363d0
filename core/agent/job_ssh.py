"""Lets a job run `ssh` and `scp` to the cluster's nodes, as MPI and DeepSpeed do.

Wrappers on the job's PATH add the cluster's key, so the user's own SSH configuration is never edited.
"""

from __future__ import annotations

import os
import shlex
import shutil
from typing import Any

from .folder import NodeFolder, write_file
from .processes import JOB_MARK, NODE_MARK

# Open MPI would have workers start each other, from SSH sessions that lack the wrappers.
VARIABLES = {"OMPI_MCA_plm_rsh_no_tree_spawn": "1", "PRTE_MCA_plm_ssh_no_tree_spawn": "1"}
_DEFAULT_KEYS = ("id_rsa", "id_ecdsa", "id_ed25519")
# A wrapper runs the next program of its name on PATH. Taking itself off PATH keeps another wrapper from looping back.
_PREAMBLE = """\
#!/usr/bin/env bash
here={here}
PATH=:$PATH:
while [[ $PATH == *":$here:"* ]]; do PATH=${{PATH/":$here:"/:}}; done
PATH=${{PATH:1:${{#PATH}}-2}}
"""
_SCP = 'exec scp -S "$here/ssh" "$@"\n'
# The remote command gets the job's marks, by which `cancel` and `down` find it. csh has no `export`.
_SSH = f"""\
given=("$@")
skip_options() {{
    OPTIND=1
    while getopts :B:b:c:D:E:e:F:I:i:J:L:l:m:O:o:P:p:Q:R:S:W:w:s option "$@"; do
        [ "$option" != s ] || subsystem=1
    done
}}
subsystem=
skip_options "$@"
shift $((OPTIND - 1))
case ${{1##*@}} in
@NODES@
    *) exec ssh "${{given[@]}}" ;;
esac
shift
skip_options "$@"
shift $((OPTIND - 1))
if [[ $# != 0 && -z $subsystem && $SHELL != *csh ]]; then
    given[${{#given[@]}} - $#]="export {NODE_MARK}=$node {JOB_MARK}=$node/${{{JOB_MARK}#*/}}; $1"
fi
exec ssh -F "$here/../config" "${{given[@]}}"
"""


def wrappers(folder: NodeFolder) -> str:
    return f"{folder.root}/ssh/bin"


def provide(folder: NodeFolder, nodes: list[dict[str, Any]], known_hosts: str) -> None:
    """`known_hosts` has a line for each node, under its id."""
    programs, top = wrappers(folder), os.path.dirname(wrappers(folder))
    os.makedirs(programs, exist_ok=True)
    host_keys = dict(line.split(" ", 1) for line in known_hosts.splitlines())
    names = [node["address"] if node["port"] == 22 else f"[{node['address']}]:{node['port']}" for node in nodes]
    by_address = "".join(f"{name} {host_keys[node['id']]}\n" for name, node in zip(names, nodes))
    write_file(f"{top}/known_hosts", by_address.encode())
    write_file(f"{top}/config", os.fsencode(_config(folder, nodes, f"{top}/known_hosts")))
    cases = "\n".join(f"    {shlex.quote(node['address'])}) node={node['id']} ;;" for node in nodes)
    for name, text in (("ssh", _SSH.replace("@NODES@", cases)), ("scp", _SCP)):
        if shutil.which(name):
            write_file(f"{programs}/{name}", wrapper(programs, text), 0o700)


def wrapper(programs: str, text: str) -> bytes:
    """Return a bash script for the folder `programs`, in which its own name means the program that it wraps."""
    return os.fsencode(_PREAMBLE.format(here=shlex.quote(programs)) + text)


def _config(folder: NodeFolder, nodes: list[dict[str, Any]], known_hosts: str) -> str:
    # Naming a key turns the default ones off. They come first, since the cluster's gets no terminal or forwarding.
    keys = [*filter(os.path.exists, (f"{folder.home}/.ssh/{name}" for name in _DEFAULT_KEYS)), folder.cluster_key]
    lines = [f'Host {node["address"]}\n  Port {node["port"]}\n  User "{node["user"]}"' for node in nodes]
    lines += ["Host *", *(f'  IdentityFile "{path.replace("%", "%%")}"' for path in keys)]
    lines += [f'  GlobalKnownHostsFile "{known_hosts}" /etc/ssh/ssh_known_hosts', "  CheckHostIP no"]
    lines += ["  UpdateHostKeys no", "  Include ~/.ssh/config /etc/ssh/ssh_config"]
    return "\n".join(lines) + "\n"
