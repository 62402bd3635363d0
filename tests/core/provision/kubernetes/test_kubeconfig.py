import json
import subprocess
import sys

import pytest

from core.remote.kube.api import api_for
from core.remote.kube.kubeconfig import Kubeconfig, files_of
from skytui.model.errors import BadCredentials, NotSetUp


def config(name, server, user=None, **cluster):
    return json.dumps(
        {
            "current-context": name,
            "contexts": [{"name": name, "context": {"cluster": "c", "user": name}}],
            "clusters": [{"name": "c", "cluster": {"server": server, **cluster}}],
            "users": [{"name": name, "user": user}],
        }
    )


def test_the_first_file_wins_and_paths_start_at_their_own_file(sandbox):
    sandbox.write("empty", "")
    sandbox.write("a/config", config("gke_p:a/b", "https://first", **{"certificate-authority": "ca.crt"}))
    (sandbox.user_home / "second").write_text(config("two", "https://second", {"exec": {"command": "bin/log-in"}}))
    sandbox.env["KUBECONFIG"] = "absent:empty::a/config:~/second"
    merged = Kubeconfig(files_of(sandbox.caller))
    assert (merged.current, merged.names) == ("gke_p:a/b", ["gke_p:a/b", "two"])
    entry = merged.entry("two")
    assert entry.cluster == {"server": "https://first", "certificate-authority": f"{sandbox.project}/a/ca.crt"}
    assert (entry.namespace, entry.user["exec"]["command"]) == ("default", f"{sandbox.user_home}/bin/log-in")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("users:\n- token: swordfish: x", "config:2 is not valid YAML"),
        ("contexts: swordfish", "is not a kubeconfig"),
        (b"\xff\xfe\xfd", "is not valid YAML"),
        (config("other", "https://x"), "has no context 'it'. It has other"),
        ("contexts: [{name: it, context: {cluster: c}}]", "names a cluster with no server"),
        (config("it", "https://x", **{"certificate-authority": "gone"}), "File does not exist"),
        (config("it", "https://x", **{"certificate-authority-data": "c3dvcmRmaXNo"}), "Cannot use context 'it'"),
        (config("it", "https://x", {"exec": {"command": "x"}}), "is not set up correctly"),
        (config("it", "https://x", {"exec": {"command": "nope", "apiVersion": "v1"}}), "not on your PATH"),
        (config("it", "https://x", {"exec": {"command": "true", "apiVersion": "v1"}}), "printed no credentials"),
        (config("it", "https://x", {"exec": {"command": "sleep", "args": ["99"], "apiVersion": "v1"}}), "not finish"),
    ],
)
def test_a_mistake_is_named_and_no_secret_is(sandbox, text, complaint):
    path = str(sandbox.write("config", text))
    with pytest.raises(BadCredentials, match=complaint) as caught:
        api_for(Kubeconfig([path]).entry("it"), sandbox.caller, 0.2 if "sleep" in str(text) else 60).session()
    assert "swordfish" not in str(caught.value)
    assert caught.value.fix
    assert not isinstance(caught.value, NotSetUp)


def test_without_a_kubeconfig_the_sdk_is_not_loaded(sandbox):
    script = """
import asyncio, os, sys
from core.provision.contract import Caller, ProviderContext, Home, Settings
from core.provision.registry import provider_for
caller = Caller(user="me", home=os.getcwd(), cwd="/")
provider = provider_for("kubernetes", ProviderContext(Home(), caller, Settings(), None))
try:
    asyncio.run(provider.check(None))
except Exception as error:
    print(type(error).__name__, error, {"kubernetes", "websocket"} & set(sys.modules))
"""
    said = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert said.startswith(f"NotSetUp There is no Kubernetes context in {sandbox.project}/.kube/config. Save")
    assert said.endswith("set()\n")


def test_a_python_without_a_trust_store_still_knows_the_public_authorities(sandbox, monkeypatch):
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.setenv(name, str(sandbox.project / "absent"))
    sandbox.env["KUBECONFIG"] = str(sandbox.write("config", config("a", "https://127.0.0.1:1", {"token": "t"})))
    api = api_for(Kubeconfig(files_of(sandbox.caller)).entry("a"), sandbox.caller, 1)
    assert api.session().tls.cert_store_stats()["x509_ca"] > 50
