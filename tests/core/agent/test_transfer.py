import os
import random
from pathlib import Path

import pytest

from core.agent import transfer
from core.agent.folder import NodeFolder, write_json
from core.agent.mounts import Mount
from core.agent.transfer import Batch, Entry


def test_a_tree_arrives_the_same(tmp_path):
    source, target = tmp_path / "source", tmp_path / "target"
    (source / "empty").mkdir(parents=True)
    contents = {
        "noise": random.Random(1).randbytes(2 * transfer.BATCH_BYTES + 5),
        "zeros": bytes(transfer.BATCH_BYTES),
        "nothing": b"",
        os.fsdecode(b"caf\xc3\xa9 'x' $(y)\n"): b"odd name",
    }
    for name, content in contents.items():
        (source / name).write_bytes(content)
    (source / "noise").chmod(0o755)
    (source / "link").symlink_to("nowhere")
    for batch in transfer.pack(str(source), transfer.walk(str(source))):
        list(transfer.unpack(str(target), batch))
    assert list(transfer.walk(str(target))) == list(transfer.walk(str(source)))
    assert {name: (target / name).read_bytes() for name in contents} == contents


@pytest.mark.parametrize("path", ["../out", "/out", "a/../../out", "link/out"])
def test_names_from_the_other_end_cannot_leave_the_target(tmp_path, path):
    target = tmp_path / "target"
    target.mkdir()
    link, file = Entry("link", "link", 0, 0, 0, str(tmp_path)), Entry(path, "file", 1, 0, 0o644, "")
    with pytest.raises(ValueError, match=r"leaves|through a link"):
        list(transfer.unpack(str(target), Batch([[link, 0, 0, True], [file, 0, 1, True]], False, b"x")))
    assert os.listdir(tmp_path) == ["target"]


def test_a_manifest_is_written_only_for_a_change_and_then_without_its_torn_line(tmp_path):
    source, target, node = tmp_path / "source", tmp_path / "target", NodeFolder("c-0", str(tmp_path))
    for folder in (source, node.root):
        os.makedirs(folder)
    write_json(node.settings, {"home_is_ours": True})
    write_json(node.workdir_record, {"path": str(target)})
    mount = Mount(node, str(target))

    def sent():
        entries = list(transfer.walk(str(source)))
        wanted = [entries[index] for index in mount.plan(entries)["wanted"]]
        for batch in transfer.pack(str(source), wanted):
            mount.receive(batch)
        return [entry.path for entry in wanted]

    (source / "a").write_text("a")
    assert sent() == ["", "a"]
    [manifest] = Path(node.manifests).iterdir()
    torn = manifest.read_bytes() + b'[["half'
    manifest.write_bytes(torn)
    assert (sent(), manifest.read_bytes()) == ([], torn)
    (source / "b").write_text("b")
    assert (sent(), sent()) == (["b"], [])
