"""Replaces the links in a bucket's source by what they lead to, since a bucket cannot hold a link."""

import posixpath
from collections.abc import Iterator, Sequence

from skytui.model.errors import BadInput
from skytui.trees.store import Item

_MOST_HOPS = 40


def files_through_links(source: str, items: Sequence[Item]) -> Iterator[tuple[str, Item]]:
    """Yield each file under every name that it has. A link back to a folder above it adds nothing."""
    by_path, children = {item.path: item for item in items}, dict[str, list[Item]]()
    for item in items[1:]:
        children.setdefault(posixpath.dirname(item.path), []).append(item)
    stack: list[tuple[str, Item, tuple[str, ...]]] = [("", items[0], ())]
    while stack:
        name, item, above = stack.pop()
        target = _resolve(by_path, item.path) if item.kind == "link" else item
        if target is None:
            raise BadInput(
                f"A bucket cannot hold a link, and {source}/{item.path} leads to nothing that is uploaded with it.",
                fix="Make it a relative link within the source, replace it by a copy, or list it in .skyignore.",
            )
        if target.kind == "file":
            yield name, target
        elif target.path not in above:
            for child in children.get(target.path, ()):
                stack.append((posixpath.join(name, posixpath.basename(child.path)), child, (*above, target.path)))


def _resolve(by_path: dict[str, Item], path: str) -> Item | None:
    """Follow links within the recorded tree alone, so that none brings in a file that uploads leave out."""
    here, ahead, hops = "", path.split("/"), 0
    while ahead:
        step = posixpath.normpath(posixpath.join(here, ahead.pop(0)))
        item = by_path.get("" if step == "." else step)
        if item is None or hops > _MOST_HOPS or (item.kind == "link" and item.content.startswith("/")):
            return None
        if item.kind == "link":
            ahead, hops = item.content.split("/") + ahead, hops + 1
        else:
            here = item.path
    return by_path[here]
