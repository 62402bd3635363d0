import http.server
import os
import shutil
import threading

import pytest

from core.remote.git_workdir import checkout
from skytui.client.caller import git_credentials
from skytui.model.errors import SkytuiError
from skytui.model.requests import Caller
from skytui.model.task import GitWorkdir, Task

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs git")


@pytest.fixture
def server():
    """Serve on a loopback name that is not among the usual hosts."""

    class Refuse(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.logins.append(self.headers["Authorization"])
            self.send_error(404)

    with http.server.HTTPServer(("127.0.0.1", 0), Refuse) as server:
        server.logins, server.url = [], f"http://127.1:{server.server_port}/r"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("hosts", "given", "sent"),
    [
        ("", {}, False),
        ("", {"envs": {"GIT_TOKEN_HOSTS": "*"}}, False),
        ("git.lab, 127.*", {}, True),
        ("", {"secrets": {"GIT_TOKEN": "its own"}}, True),
    ],
)
async def test_the_users_token_goes_only_to_the_hosts_that_it_is_for(server, tmp_path, monkeypatch, hosts, given, sent):
    monkeypatch.setenv("GIT_TOKEN", "the user's")
    monkeypatch.setenv("GIT_TOKEN_HOSTS", hosts)
    monkeypatch.setenv("no_proxy", "*")
    task = Task(workdir=GitWorkdir(url=server.url), **given)
    caller = Caller(user="u", home=str(tmp_path), cwd=str(tmp_path), path=os.environ["PATH"])
    with pytest.raises(SkytuiError, match="A private repository" if sent else r"set GIT_TOKEN_HOSTS=127\.1"):
        async with checkout(task.workdir, tmp_path, caller, git_credentials(task), limit=60):
            pass
    assert {bool(login) for login in server.logins} == {sent}
