import hashlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.fakes.object_store import ObjectStore


@pytest.fixture
def store(sky):
    """S3 on the hosts' network, whose credentials `sky.box` may send to nodes. It outlasts the box's clusters."""
    sky.hosts.equipped = True
    store = sky._exits.enter_context(ObjectStore("10.77.0.254"))
    store.admit(sky.box, send_credentials=["s3"])
    yield store
    store.open.set()
    store.refuses_uploads = False


@pytest.fixture(scope="module")
def recent_rclone():
    """The files of a release, for `store.downloads`. Its scope makes it run before a test enters the hosts' network."""
    if not shutil.which("micromamba"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("fetching a recent rclone needs micromamba")
    script = Path(__file__).parents[3] / "testbed" / "rclone.sh"
    archive = Path(subprocess.check_output([script], text=True).strip()).read_bytes()
    return {"rclone-linux.zip": archive, "SHA256SUMS": f"{hashlib.sha256(archive).hexdigest()}  rclone-linux.zip\n"}
