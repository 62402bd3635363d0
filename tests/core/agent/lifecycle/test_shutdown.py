import os

from core.agent import install
from core.agent.base.folder import NodeFolder
from core.agent.lifecycle import shutdown


def test_a_node_that_is_half_removed_says_so_for_as_long_as_it_has_settings(tmp_path, monkeypatch):
    folder = NodeFolder(f"node-{os.getpid()}", str(tmp_path / "home"))
    install.configure(folder, {"home_is_ours": True, "gpu_claims": None}, {})
    unlinked, unlink = [], os.unlink
    monkeypatch.setattr(os, "unlink", lambda path: (unlink(path), unlinked.append(path)))
    shutdown.remove(folder, "autodown")
    assert folder.settings in unlinked
    assert unlinked[-1] == folder.halted
    assert not os.path.exists(folder.home)
