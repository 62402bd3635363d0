import time

import pytest

from core.agent.base.folder import NodeFolder, write_json
from core.agent.buckets import mount
from core.agent.rclone.bucket import Bucket


@pytest.mark.parametrize(("in_use", "lasts", "login"), [(True, 60, "old"), (False, 60, "new"), (True, -60, "new")])
def test_access_that_runs_out_is_renewed_unless_jobs_can_still_use_it(tmp_path, monkeypatch, in_use, lasts, login):
    monkeypatch.setattr(Bucket, "is_up", lambda _: True)
    folder = NodeFolder("node", str(tmp_path))
    bucket = Bucket.at(folder, "data")
    bucket.write_secrets({})
    write_json(folder.settings, {"rented": False})
    same = {"target": "~/data", "remote": "bucket:b", "uri": "s3://b", "flags": []}
    bucket.remember(same | {"login": "old", "valid_until": time.time() + lasts, "path": f"{tmp_path}/data", "made": []})
    notes = list(mount.mount_at(folder, bucket, "rclone", same | {"login": "new", "files": {}, "in_use": in_use}))
    assert bucket.mount["login"] == login
    assert ("is not renewed" in str(notes)) == (login == "old")
