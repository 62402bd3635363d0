import os
import threading
from pathlib import Path

import pytest

from core.agent import install
from core.agent.base.folder import AgentError, NodeFolder
from core.agent.buckets import copy
from core.agent.lifecycle import shutdown
from core.agent.rclone.bucket import Bucket


@pytest.fixture
def folder(tmp_path):
    folder = NodeFolder(f"node-{os.getpid()}", str(tmp_path / "home"))
    install.configure(folder, {"home_is_ours": True, "gpu_claims": None}, {})
    return folder


def copy_with(rclone, folder):
    program = Path(folder.home, "rclone")
    program.write_text(f"#!/bin/sh\n{rclone}\n")
    program.chmod(0o700)
    wanted = {"target": "~/data", "uri": "s3://b", "remote": "bucket:b", "files": {}, "variables": {}}
    return copy.copy(folder, Bucket.at(folder, "data"), str(program), wanted, threading.Event())


def test_a_copy_does_not_hold_up_a_timer_that_has_fired(folder):
    copying = copy_with("echo '1 MiB / 9 TiB'; exec sleep 30", folder)
    assert "9 TiB" in next(copying)["progress"]
    shutdown.mark_halted(folder, "its budget is used up", down=False)
    with pytest.raises(AgentError, match="Cannot copy"):
        next(copying)


def test_a_copy_never_writes_into_a_bucket_that_is_mounted_below_its_target(folder):
    mounted, copied = Bucket.at(folder, "data/out"), Path(folder.home, "data/copied")
    copied.parent.mkdir()
    mounted.write_secrets({})
    mounted.remember({"path": f"{copied.parent.resolve()}/out", "uri": "s3://results", "target": "~/data/out"})
    rclone = 'if [ "$1" = lsf ]; then echo {}; else touch "$3/copied"; fi'
    with pytest.raises(AgentError, match="s3://b/out/model would be written to s3://results"):
        list(copy_with(rclone.format("out/model"), folder))
    assert not copied.exists()
    list(copy_with(rclone.format("outer/model"), folder))
    assert copied.exists()
