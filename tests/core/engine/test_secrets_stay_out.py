import base64
import contextlib
import http.server
import shutil
import threading

import msgspec
import pytest
from msgspec.structs import replace

from core.agent.base import processes
from core.engine.state.records import Placement
from core.store.records import Store
from skytui.client.calls import Client
from skytui.config.load import load_config
from skytui.model.errors import SkytuiError
from skytui.model.requests import LaunchRequest
from skytui.model.resources import Autostop, Resources
from skytui.model.task import GitWorkdir, Task
from tests.support.processes import gate
from tests.support.waiting import until

PASSWORD, TOKEN = "registry-pw-8361", "hf_tok_5527"


def files_with(text, folder):
    return sorted(path.name for path in folder.rglob("*") if path.is_file() and text.encode() in path.read_bytes())


def test_secrets_reach_the_job_and_nothing_else(sandbox):
    box, password = sandbox, "$SKYPILOT_DOCKER_PASSWORD"
    run = f"""
        echo {password} >'{box.project}/seen'
        printf "pw: %s" ${{SKYPILOT_DOCKER_PASSWORD:0:5}}; sleep 0.2; echo ${{SKYPILOT_DOCKER_PASSWORD:5}}
        {gate(box.project / "go")}; echo "token: $HF_TOKEN"
    """
    secrets, envs = {"SKYPILOT_DOCKER_PASSWORD": PASSWORD}, {"HF_TOKEN": TOKEN}
    setup, timer = f"set -x; : {password}; set +x", Autostop(idle_minutes=90, hook=f"save --password {PASSWORD}")
    launch = box.launch("c", num_nodes=2, setup=setup, run=run, secrets=secrets, envs=envs, autostop=timer)
    rank_log = box.home.job_log(launch.cluster_id, 1, rank=1)
    until(lambda: rank_log.exists() and b"pw: ***\n" in rank_log.read_bytes())
    for process in processes.table():
        with contextlib.suppress(OSError), open(f"/proc/{process.pid}/cmdline", "rb") as arguments:
            assert PASSWORD.encode() not in arguments.read()
    (box.project / "go").touch()
    job = box.ended_job("c")
    assert (box.project / "seen").read_text() == f"{PASSWORD}\n"
    assert job.last_line.endswith("token: ***")
    shown = msgspec.json.encode([job, box.client.request(launch.id), box.client.operations(), box.client.clusters()])
    assert PASSWORD.encode() not in shown
    assert TOKEN.encode() not in shown
    box.finish(box.client.set_autostop("c", None))  # The nodes keep a hook for as long as they may have to run it.
    assert files_with(PASSWORD, box.home.root) == []
    assert files_with(TOKEN, box.home.root) == []


def test_secrets_in_settings_outlive_the_engine_in_files_that_go_with_their_work(sandbox):
    flags = (f"docker.run_options=[-e, HF_TOKEN={TOKEN}]", "jobs.cancel_grace=1")
    sent = {".sky.yaml": f"provision: {{ssh_timeout: 7}}  # password: {PASSWORD}"}  # As from another machine.
    client = Client(sandbox.home, replace(sandbox.caller, config_overrides=flags, config_files=sent))
    request = LaunchRequest(task=Task(resources=(Resources(cloud="local"),)), cluster="c")
    sandbox.finish(client.launch(request))
    client.stop_engine()
    kept = sorted((sandbox.home.root / "config-secrets").iterdir())
    assert sorted(files_with(TOKEN, sandbox.home.root) + files_with(PASSWORD, sandbox.home.root)) == [
        path.name for path in kept
    ]
    assert [path.stat().st_mode & 0o777 for path in kept] == [0o600, 0o600]
    with contextlib.closing(Store(sandbox.home.database)) as store:
        ((_, placement),) = store.live_clusters(Placement)
    settings = load_config(sandbox.home, placement.caller).settings
    assert settings.docker.run_options == ("-e", f"HF_TOKEN={TOKEN}")
    assert (settings.provision.ssh_timeout, settings.jobs.cancel_grace) == (7, 1)
    sandbox.finish(client.down("c"))
    client.stop_engine()
    assert files_with(TOKEN, sandbox.home.root) == files_with(PASSWORD, sandbox.home.root) == []


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@pytest.mark.parametrize(("login", "user"), [(f"me:{PASSWORD}@", "me"), ("", "x-access-token")], ids=["url", "token"])
def test_a_git_password_goes_to_the_server_alone(box, monkeypatch, login, user):
    if not login:
        monkeypatch.setenv("GIT_TOKEN", PASSWORD)
    seen = []

    class Refuse(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(self.headers["Authorization"])
            self.send_error(404)

    with http.server.HTTPServer(("127.0.0.1", 0), Refuse) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            with pytest.raises(SkytuiError, match="Cannot get") as refusal:
                box.exec("c", "true", workdir=GitWorkdir(url=f"http://{login}127.0.0.1:{server.server_port}/r"))
        finally:
            server.shutdown()
    assert seen[0] == "Basic " + base64.b64encode(f"{user}:{PASSWORD}".encode()).decode()
    assert PASSWORD not in str(refusal.value)
    assert files_with(PASSWORD, box.home.root) == []
