import json
import re

import pytest
from msgspec.structs import replace

from skytui.config.load import load_config
from skytui.model.errors import InvalidFile
from tests.support.task_files import refusal


@pytest.mark.parametrize(
    "config",
    [
        {"lambda": {"endpoint": "http://127.0.0.1:9"}},
        {"gcp": {"token_endpoint": "http://127.0.0.1:9"}},
        {"workspaces": {"default": {"aws": {"endpoint": "http://127.0.0.1:9"}}}},
        {"buckets": {"send_credentials": ["s3"]}},
        {"aws": {"remote_identity": "LOCAL_CREDENTIALS"}},
    ],
)
def test_only_the_user_decides_where_credentials_go(sandbox, config):
    with pytest.raises(InvalidFile, match="a task cannot set it"):
        load_config(sandbox.home, sandbox.caller, config)
    assert re.match(r"task.yaml:2:.*a task cannot set it", refusal(f"run: x\nconfig: {json.dumps(config)}"))
    project = sandbox.write(".sky.yaml", json.dumps(config))
    with pytest.raises(InvalidFile, match=r"sky.yaml:1:.*a project cannot set it"):
        load_config(sandbox.home, sandbox.caller)
    project.rename(sandbox.project / "mine.yaml")
    mine = load_config(sandbox.home, replace(sandbox.caller, config_overrides=("mine.yaml",)))
    assert mine.settings != load_config(sandbox.home, sandbox.caller).settings


def test_validate_refuses_the_project_file_that_a_launch_would(sandbox):
    sandbox.write("task.yaml", "run: x")
    sandbox.write(".sky.yaml", "aws: {remote_identity: LOCAL_CREDENTIALS}")
    assert "a project cannot set it" in sandbox.run("validate", "task.yaml", expect=2).stderr
