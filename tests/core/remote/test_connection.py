import os

import asyncssh
import pytest
from msgspec.structs import replace

from core.remote import keys
from core.remote.connection import connect
from core.remote.target import SshTarget
from skytui.model.errors import HostRefused, Unreachable
from skytui.model.requests import Caller


async def test_a_proxy_command_gets_the_callers_cloud_variables(tmp_path):
    home = str(tmp_path)
    caller = Caller(user="u", home=home, cwd=home, path=os.environ["PATH"], variables={"AWS_PROFILE": "lab"})
    target = SshTarget(host="127.0.0.1", user="u", proxy_command="sh -c 'echo $AWS_PROFILE >~/profile'")
    with pytest.raises(Unreachable):
        await connect(target, caller, timeout=30)
    assert (tmp_path / "profile").read_text() == "lab\n"


async def test_a_machine_of_ours_is_pinned_at_first_contact_and_refused_with_any_other_key(tmp_path):
    caller = Caller(user="u", home=str(tmp_path), cwd=str(tmp_path))
    ours, its = keys.own_key(tmp_path / "ours"), keys.own_key(tmp_path / "its")
    admitted = asyncssh.import_authorized_keys(ours)
    options = {"server_host_keys": [tmp_path / "its"], "authorized_client_keys": admitted}
    async with asyncssh.listen("127.0.0.1", 0, **options) as server:
        target = SshTarget(host="127.0.0.1", port=server.get_port(), user="u", identity_files=(f"{tmp_path}/ours",))
        for pinned in (None, its):
            connection = await connect(replace(target, host_key=pinned), caller, 30)
            connection.close()
            assert connection.target.host_key == its
        for pinned in (ours, "damaged", keys.public_text(asyncssh.generate_private_key("ecdsa-sha2-nistp256"))):
            with pytest.raises(HostRefused, match="host key changed"):
                await connect(replace(target, host_key=pinned), caller, 30)
