import os
import time

from core.agent import install
from core.agent.base.folder import NodeFolder
from core.agent.files import job_files
from skytui.trees.store import Item, Store, encode


def test_a_folder_that_a_job_is_just_replacing_by_a_link_is_not_brought_back(tmp_path, monkeypatch):
    folder = NodeFolder("c-0", str(tmp_path))
    workdir = install.configure(folder, {"home_is_ours": True, "gpu_claims": None}, {})
    tree = Store(folder.workdir_store).add_manifest(encode(Item(path, "dir", 0o755, 0, "") for path in ("", "ckpt")))
    job_files.Placement(folder, 1).workdir(tree)
    os.rename(f"{workdir}/ckpt", tmp_path / "keep")
    monkeypatch.setattr(time, "sleep", lambda _: os.symlink(tmp_path / "keep", f"{workdir}/ckpt"))
    job_files.Placement(folder, 2).workdir(tree)
    assert os.readlink(f"{workdir}/ckpt") == str(tmp_path / "keep")
