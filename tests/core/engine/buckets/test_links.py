"""A bucket gets what the links in its source lead to, or the launch is refused."""

import pytest

from core.engine.buckets.upload import files_through_links
from skytui.model.errors import BadInput
from skytui.trees.store import Item

TREE = [Item("", "dir", 0, 0, ""), Item("blobs", "dir", 0, 0, ""), Item("blobs/a", "file", 0, 1, "digest")]


def names(links):
    items = [*TREE, *(Item(path, "link", 0, 0, destination) for path, destination in links.items())]
    return sorted(name for name, _ in files_through_links("data", items))


def test_links_to_files_folders_and_links_are_followed_and_a_cycle_ends():
    links = {"all": "./blobs/", "blobs/up": "..", "blobs/b": "../all/a", "best": "all/b"}
    assert names(links) == ["all/a", "all/b", "best", "blobs/a", "blobs/b"]


@pytest.mark.parametrize("destination", ["../outside", "/blobs/a", "ignored", "link"])
def test_a_link_to_anything_else_is_refused(destination):
    with pytest.raises(BadInput, match="data/link leads to nothing"):
        names({"link": destination})
