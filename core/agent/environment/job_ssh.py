"""Lets a job run `ssh` and `scp` to the cluster's nodes, as MPI and DeepSpeed do.

Wrappers on the job's PATH add the cluster's key, so the user's own SSH configuration is never edited.
"""

from __future__ import annotations

import os
import shlex
import shutil
from typing import Sequence

from ..base.folder import NodeFolder, write_file
from ..base.processes import JOB_MARK, KEEPER, NODE_MARK
from ..host.container import SHARED, Container
from ..protocol import Peer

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
    mark={JOB_MARK}=$node/${{{JOB_MARK}#*/}}
    @MARK@
fi
exec ssh -F "$here/../config" "${{given[@]}}"
"""
_MARK = f'given[${{#given[@]}} - $#]="export {NODE_MARK}=$node $mark; $1"'
# The machine cannot read the environment of a container's root, but it can read skytui-keeper's arguments.
_MARK_INSIDE = f"""\
command=$(printf '%q ' {SHARED}/{KEEPER} -c 'bash -c "$1"; exit' "$mark" "$*")
    given=("${{given[@]::${{#given[@]}} - $#}}" "$command")"""


def wrappers(top: str) -> str:
    return f"{top}/ssh/bin"


def provide(folder: NodeFolder, nodes: Sequence[Peer], known_hosts: str) -> None:
    """Write the wrappers. `known_hosts` has a line for each node, under its id."""
    # Naming a key turns the default ones off. They come first, since the cluster's gets no terminal or forwarding.
    keys = [*filter(os.path.exists, (f"{folder.home}/.ssh/{name}" for name in _DEFAULT_KEYS)), folder.cluster_key]
    _write(folder.root, folder.root, nodes, known_hosts, keys, _MARK, list(filter(shutil.which, ("ssh", "scp"))))


def provide_inside(container: Container, nodes: Sequence[Peer], known_hosts: str, key: str) -> None:
    """Write the wrappers for a container. Its key opens only the peers' containers, never their hosts."""
    _write(container.shared, SHARED, nodes, known_hosts, [f"{SHARED}/ssh/key"], _MARK_INSIDE, ["ssh", "scp"])
    write_file(f"{container.shared}/ssh/key", key.encode())


def _write(
    top: str, seen_as: str, nodes: Sequence[Peer], known_hosts: str, keys: list[str], mark: str, names: list[str]
) -> None:
    os.makedirs(wrappers(top), exist_ok=True)
    host_keys = dict(line.split(" ", 1) for line in known_hosts.splitlines())
    hosts = [node["address"] if node["port"] == 22 else f"[{node['address']}]:{node['port']}" for node in nodes]
    by_address = "".join(f"{host} {host_keys[node['id']]}\n" for host, node in zip(hosts, nodes))
    write_file(f"{top}/ssh/known_hosts", by_address.encode())
    write_file(f"{top}/ssh/config", os.fsencode(_config(nodes, keys, f"{seen_as}/ssh/known_hosts")))
    cases = "\n".join(f"    {shlex.quote(node['address'])}) node={node['id']} ;;" for node in nodes)
    texts = {"ssh": _SSH.replace("@NODES@", cases).replace("@MARK@", mark), "scp": _SCP}
    for name in names:
        write_file(f"{wrappers(top)}/{name}", wrapper(wrappers(seen_as), texts[name]), 0o700)


def wrapper(programs: str, text: str) -> bytes:
    """Return a bash script for the folder `programs`, in which its own name means the program that it wraps."""
    return os.fsencode(_PREAMBLE.format(here=shlex.quote(programs)) + text)


def _config(nodes: Sequence[Peer], keys: list[str], known_hosts: str) -> str:
    lines = [f'Host {node["address"]}\n  Port {node["port"]}\n  User "{node["user"]}"' for node in nodes]
    lines += ["Host *", *(f'  IdentityFile "{path.replace("%", "%%")}"' for path in keys)]
    lines += [f'  GlobalKnownHostsFile "{known_hosts}" /etc/ssh/ssh_known_hosts', "  CheckHostIP no"]
    lines += ["  UpdateHostKeys no", "  Include ~/.ssh/config /etc/ssh/ssh_config"]
    return "\n".join(lines) + "\n"
