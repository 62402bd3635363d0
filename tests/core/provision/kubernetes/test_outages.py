"""What a proxy in front of the API server may answer. None of it means that a pod is gone."""

import http.server
import json
import threading

import pytest

from core.provision.contract import Machine, ProviderContext
from core.provision.kubernetes.provider import KubernetesProvider
from core.remote.target import SshTarget
from skytui.model.errors import ProviderError, Scope
from skytui.model.settings import Settings

FIRST_PAGE = json.dumps({"items": [], "metadata": {"continue": "more"}})
EXPIRED = json.dumps({"kind": "Status", "message": "The provided continue parameter is too old"})


@pytest.mark.parametrize(
    ("replies", "complaint"),
    [
        ([(404, "<h1>Not found</h1>")], "status 404"),
        ([(200, "<h1>Sign in</h1>")], "not JSON"),
        ([(200, "{}")], "not a list"),
        ([(200, FIRST_PAGE), (410, EXPIRED)], "too old"),
    ],
)
async def test_a_listing_that_is_not_whole_is_an_error_of_that_context(sandbox, replies, complaint):
    class Proxy(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = replies[-1 if "continue=" in self.path else 0]
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body.encode())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        config = {
            "contexts": [{"name": "lab", "context": {"cluster": "c"}}],
            "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
        }
        sandbox.env["KUBECONFIG"] = str(sandbox.write("config", json.dumps(config)))
        provider = KubernetesProvider(ProviderContext(sandbox.home, sandbox.caller, Settings(), None))
        ssh = SshTarget(host="", user="root")
        machine = Machine(id="a-0", ssh=ssh, region="lab", provider_id="uid", details={"namespace": "team"})
        try:
            with pytest.raises(ProviderError, match=complaint) as caught:
                await provider.list([machine])
        finally:
            server.shutdown()
    assert caught.value.scope is Scope.REGION
