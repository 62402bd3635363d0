"""Links a task's paths to a volume that the provider has mounted elsewhere. Unlike a bind, a link outlasts a reboot."""

import posixpath

from core.provision.base import node_scripts, rented
from core.provision.contract import Attachment, Machine, ProviderContext, Reporter
from skytui.model.errors import BadRequest, Scope

_NOT_YET = 75
_SCRIPT = f"""\
if command -v mountpoint >/dev/null && ! mountpoint -q "$root"; then exit {_NOT_YET}; fi
attempt() {{ "$@" 2>/dev/null || if command -v sudo >/dev/null; then sudo -n "$@"; else "$@"; fi; }}
set -e
cd
[ -d "$source" ] || attempt install -d -o "$(id -u)" -- "$source"
if [ -d "$target" ] && [ ! -L "$target" ]; then attempt rmdir -- "$target"; fi
if [ -e "$target" ] && [ ! -L "$target" ]; then echo "a file is there" >&2; exit 1; fi
attempt mkdir -p -- "$(dirname -- "$target")"
attempt ln -sfn -- "$source" "$target"
"""


async def link(
    context: ProviderContext, machine: Machine, root: str, attachment: Attachment, reporter: Reporter
) -> None:
    values = {
        "root": root,
        "source": posixpath.normpath(posixpath.join(root, attachment.mount.sub_path or "")),
        "target": posixpath.normpath(attachment.path.removeprefix("~/")),
    }
    async for _ in rented.polls(context, f"the volume for {attachment.path} to be mounted", reporter):
        done = await node_scripts.run(context, machine, _SCRIPT, values)
        if done.code != _NOT_YET:
            break
    if done.code != 0:
        message = f"Cannot mount a volume at {attachment.path}: {done.complaint}."
        raise BadRequest(message, fix="Use a path that is empty or absent.", scope=Scope.PROVIDER)
