"""Links the mounts that the agent cannot write in place: those in a container, and those in root's folders.

Their files are in a tree of the node's own, and the target is a link to them, so they can be added at any time.
"""

from __future__ import annotations

import os

from ..base.commands import SUDO, attempt
from ..base.folder import AgentError, NodeFolder, locked, read_json, write_json
from ..host.container import SHARED, Container, shared_root
from ..host.docker import last_error

# It takes the tree, then MODE TARGET pairs. A folder that exists gets a link for each of our entries, unless
# ours is a mount and so hides it.
_LINK = """\
set -e
shopt -s nullglob dotglob
tree=$1
link() {
    local source=$tree$2 entry
    if [ "$2" -ef "$source" ] || ! [ -e "$source" -o -L "$source" ]; then
        return
    elif [ "$1" = merge -a -d "$2" -a -d "$source" ] && { [ -L "$2" ] || ! rmdir "$2" 2>/dev/null; }; then
        for entry in "$2"/*; do
            [ -e "$entry" -o ! -L "$entry" ] || [ "$(readlink "$entry")" != "$tree$entry" ] || rm "$entry"
        done
        for entry in "$source"/*; do link merge "$2/${entry##*/}"; done
    else
        [ -d "${2%/*}/" ] || mkdir -p "${2%/*}"
        if [ -L "$2" ]; then rm "$2"; elif [ -e "$2" ]; then mv "$2" "$2.before-skytui"; fi
        ln -s "$source" "$2"
    fi
}
while shift && [ $# -gt 0 ]; do link "$1" "$2"; shift; done
"""


def tree(folder: NodeFolder) -> str:
    return f"{shared_root(folder)}/files"


def targets(folder: NodeFolder) -> list[str]:
    return list(read_json(tree(folder) + ".json", []))


def add(folder: NodeFolder, target: str) -> None:
    with locked(tree(folder) + ".json.lock"):
        write_json(tree(folder) + ".json", sorted({*targets(folder), target}))


def make(folder: NodeFolder) -> None:
    """Link each target to its files, which must already be in the tree."""
    container, top = Container.of(folder), tree(folder)
    pairs = [word for path in targets(folder) for word in ("hide" if os.path.ismount(top + path) else "merge", path)]
    if pairs and container:
        container.start()
        container.as_root("Cannot mount in the container", _LINK, f"{SHARED}/files", *pairs)
    elif pairs and read_json(folder.settings).get("rented"):  # On someone's own host, `host_links` has made them.
        done = attempt([*SUDO, "bash", "-c", _LINK, "bash", top, *pairs])
        if done.returncode:
            raise AgentError(
                f"Cannot mount at {', '.join(pairs[1::2])}: {last_error(done.stderr)}. Use a path under ~/."
            )
