"""Takes the logins out of git's own files, so that a node gets the repository and not the right to push to it."""

import contextlib
import os
import re
from collections.abc import Iterable

from skytui.trees.entries import Entry, locate

# Git writes remotes' URLs to these. A submodule has its own set, and a reflog quotes `git pull URL`.
_FILES = re.compile(
    r"\.git/(?:(?:modules|worktrees)/.+/)?(?:config(?:\.worktree)?|FETCH_HEAD|logs/.+)\Z"
    r"|/(?:\.gitconfig|\.gitmodules|\.config/git/config)\Z"
)
# Over HTTP a token may stand as the user's name. Over SSH that name is needed, and is no secret.
_LOGIN = re.compile(rb"""(?i)(https?://)[^/\s"']*@|(://[^/\s"':@]*):[^/\s"']*(@)""")
_SETTING = re.compile(
    rb"(?im)(?:^|(?<=\]))[ \t]*(?:extraheader|[\w-]*(?:token|password|pass)|helper(?=.*password=))"
    rb"[ \t]*=(?:.*\\\r?\n)*.*"
)


def cleaned(root: str, entries: Iterable[Entry]) -> dict[str, bytes]:
    """Return, by path, the content to send instead of each file that holds a login."""
    replaced, in_git = {}, "git" in root.rpartition("/")[2] or "/.git/" in root
    for entry in entries:
        could_hold_one = entry.kind == "file" and (in_git or "git" in entry.path)
        if could_hold_one and (clean := without_logins(locate(root, entry.path))) is not None:
            replaced[entry.path] = clean
    return replaced


def without_logins(path: str) -> bytes | None:
    """Return the cleaned content, or None unless this is a file of git's with a login in it."""
    if _FILES.search(path) and os.path.isfile(path):
        with contextlib.suppress(OSError), open(path, "rb") as file:  # Sending it fails too, with a message.
            content = file.read()
            if (clean := _SETTING.sub(b"", _LOGIN.sub(rb"\1\2\3", content))) != content:
                return clean
    return None
