"""A job's files on someone's own hosts, where much is not ours."""

import os
import shutil

import pytest

from skytui.model.errors import NodeError
from skytui.model.requests import CopyRequest
from tests.support.shared_homes import HOME, share_a_home
from tests.support.trees import make
from tests.support.waiting import until


def test_clusters_on_hosts_with_one_home_keep_their_code_and_results_apart(lab, hosts, tmp_path):
    home = tmp_path / "nfs"
    share_a_home(hosts, home, 1, 2)
    hosts.pool(lab, 1, 2, boot=False)
    make(lab.project, **{"a/go.sh": "echo a", "b/go.sh": "echo b", "cfg": "for b"})
    lab.launch("a", "ssh/lab", workdir="a")
    with pytest.raises(NodeError, match="not this cluster's, but the task names sky_workdir"):
        lab.launch("b", "ssh/lab", workdir="b", run="sh ~/sky_workdir/go.sh; echo w >~/sky_workdir/model.pt")
    for name, spelling in enumerate(("sky_workdir/", "./sky_workdir/", f"{HOME}/sky_workdir/", "~//sky_workdir/")):
        lab.finish(lab.client.copy(CopyRequest(cluster="b", upload=True, sources=("cfg",), target=f"{spelling}{name}")))
    lab.exec("b", "sh go.sh; echo w >model.pt", workdir="b")
    assert (lab.output("b"), os.listdir(home / "sky_workdir")) == (b"b\n", ["go.sh"])
    lab.finish(lab.client.down("a"))
    lab.exec("b", "cat model.pt; ls")
    assert lab.output("b").split() == [b"w", b"0", b"1", b"2", b"3", b"go.sh", b"model.pt"]
    lab.finish(lab.client.down("b"))

    for text in "12":
        lab.write("cfg", text)
        lab.launch("c", "ssh/lab", num_nodes=2, workdir="a", file_mounts={"~/cfg": "cfg"}, run="cat ~/cfg; echo")
        assert sorted(lab.output("c").decode().splitlines()) == [f"(rank {rank}) {text}" for rank in (0, 1)]
    lab.finish(lab.client.down("c"))
    assert [name for name in os.listdir(home) if name in ("cfg", "sky_workdir", ".skytui-node")] == []


def test_uploads_are_private_and_down_takes_them_back_but_not_through_a_link_or_half_written(lab, hosts):
    hosts.pool(lab, 1)
    make(lab.project, **{"w/data/a": "1", "w/ckpt/.gitkeep": "", "m/sub/b": "2", "m/c": "3"})
    moves = "mv data ~/keep; ln -s ~/keep data; mv ~/m/sub ~/sub; ln -s ~/sub ~/m/sub; mv ~/n ~/moved; ln -s moved ~/n"
    setup = "mkdir ~/vol; rm -r ckpt; ln -s ~/vol ckpt"
    lab.launch("c", "ssh/lab", workdir="w", file_mounts={"~/m": "m", "~/n": "m"}, setup=setup, run=moves)
    lab.output("c")
    lab.exec("c", "echo 2 >ckpt/second; stat -c %a . ~/m", workdir="w")
    assert lab.output("c") == b"700\n700\n"

    with lab.write("model", "").open("r+b") as model:
        model.truncate(8 << 30)
    lab.client.copy(CopyRequest(cluster="c", upload=True, sources=("model",), target="."))
    until(lambda: list(hosts.path(1, HOME).glob(".skytui-part-*")))
    hosts.power_off(1)
    assert list((hosts.disk(1) / HOME[1:]).glob(".skytui-part-*"))
    shutil.move(lab.project / "model", lab.root)
    hosts.boot(1)
    lab.finish(lab.client.down("c"))
    left = hosts.root(
        1, f"cd {HOME}; find . -type f ! -path './.ssh/*' ! -name '.bash*' ! -name .profile | sort"
    ).split()
    assert left == ["./keep/a", "./moved/c", "./moved/sub/b", "./sub/b", "./vol/second"]
