import os

import pytest

from core.remote.connection import connect
from core.remote.target import SshTarget
from skytui.model.errors import Unreachable
from skytui.model.requests import Caller


async def test_a_proxy_command_gets_the_callers_cloud_variables(tmp_path):
    home = str(tmp_path)
    caller = Caller(user="u", home=home, cwd=home, path=os.environ["PATH"], variables={"AWS_PROFILE": "lab"})
    target = SshTarget(host="127.0.0.1", user="u", proxy_command="sh -c 'echo $AWS_PROFILE >~/profile'")
    with pytest.raises(Unreachable):
        await connect(target, caller, timeout=30)
    assert (tmp_path / "profile").read_text() == "lab\n"
