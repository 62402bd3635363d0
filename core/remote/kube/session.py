"""Loads a context's credentials into the SDK's client."""

import base64
import json
import math
import os
import shutil
import ssl
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from core.remote.kube.kubeconfig import Entry
from skytui.model.errors import BadCredentials, Scope, SkytuiError

_EARLY = 30  # A token is replaced this many seconds before it expires.
_REREAD = 60  # Tokens that other programs renew are read again this often.
_SDK = threading.Lock()  # The SDK's modules import each other in circles, and its temporary files are global.
_CLUSTER_KEYS = ("server", "tls-server-name", "insecure-skip-tls-verify", "certificate-authority-data", "proxy-url")
_EXTENSION = "client.authentication.k8s.io/exec"


class Session(NamedTuple):
    client: Any  # This is the SDK's ApiClient.
    tls: ssl.SSLContext
    headers: list[tuple[str, str]]
    expires_at: float


def import_sdk() -> None:
    """Import the SDK without its models and API classes, which take ten times the time and memory."""
    with _SDK:
        import kubernetes  # noqa: F401


def open_session(entry: Entry, environment: Mapping[str, str], limit: float) -> Session:
    import_sdk()
    try:
        user, expires_at = _present_user(entry, environment, limit)
        with _SDK:
            client, tls, authorization = _load(entry.cluster, user)
    except SkytuiError:
        raise
    except Exception as error:  # The SDK lets through whatever a malformed entry causes.
        raise BadCredentials(
            f"Cannot use context '{entry.name}': {str(error).removesuffix('.')}.",
            fix="Get your kubeconfig again.",
            scope=Scope.REGION,
        ) from None
    headers = [("Authorization", authorization.strip())] if authorization else []
    headers += [("Impersonate-User", str(user["as"]))] if user.get("as") else []
    headers += [("Impersonate-Group", str(group)) for group in user.get("as-groups") or ()]
    return Session(client, tls, headers, expires_at)


def _present_user(entry: Entry, environment: Mapping[str, str], limit: float) -> tuple[dict[str, Any], float]:
    """Return the user with the token or certificate that their plugin gives now, and when to ask again."""
    user = {key: value for key, value in entry.user.items() if value and key not in ("exec", "auth-provider")}
    if entry.user.get("auth-provider"):
        return user | {"token": _legacy_token(entry)}, time.time() + _REREAD
    if not entry.user.get("exec") or "token" in user:
        return user, time.time() + _REREAD if "tokenFile" in user or "client-key" in user else math.inf
    got = run_plugin(entry, environment, limit)
    pems = {"client-certificate-data": got.client_certificate_data, "client-key-data": got.client_key_data}
    user |= {key: base64.b64encode(pem.encode()).decode() for key, pem in pems.items() if pem}
    user |= {"token": got.token} if got.token else {}
    return user, got.expiration_timestamp.timestamp() - _EARLY if got.expiration_timestamp else math.inf


def _legacy_token(entry: Entry) -> str:
    """Return an `auth-provider`'s token. The SDK writes a renewed one back to the kubeconfig."""
    from kubernetes import client, config

    settings = client.Configuration()
    config.load_kube_config(os.pathsep.join(entry.files), entry.name, settings)
    return str(settings.api_key.get("BearerToken", "")).removeprefix("Bearer ")


def _load(cluster: dict[str, Any], user: dict[str, Any]) -> tuple[Any, ssl.SSLContext, str | None]:
    import certifi
    from kubernetes import client, config

    only = {
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": {key: value for key, value in cluster.items() if value}}],
        "users": [{"name": "it", "user": user}],
    }
    settings, tls = client.Configuration(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # The SDK writes keys to files, which a killed engine would leave behind. Here they go once they are in memory.
    with tempfile.TemporaryDirectory() as folder:
        config.load_kube_config_from_dict(only, client_configuration=settings, temp_file_path=folder)
        if not settings.verify_ssl:
            tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        elif settings.ssl_ca_cert:
            tls.load_verify_locations(settings.ssl_ca_cert)
        else:
            tls.load_default_certs()
            system = ssl.get_default_verify_paths()
            if not (system.cafile or system.capath):  # python.org's builds for macOS start with no trust store.
                tls.load_verify_locations(certifi.where())
        if settings.cert_file:
            tls.load_cert_chain(settings.cert_file, settings.key_file, password="")
    settings.ssl_ca_cert = settings.cert_file = settings.key_file = None
    settings.retries, settings.connection_pool_maxsize = False, 32
    api = client.ApiClient(settings)
    api.rest_client.pool_manager.connection_pool_kw["ssl_context"] = tls
    return api, tls, settings.api_key.get("BearerToken")


class Credential(Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None


class _Answer(Struct):
    status: Credential


class _Variable(Struct):
    name: str
    value: str


class _Plugin(Struct, rename="camel"):
    command: str
    api_version: str
    args: list[str] | None = None
    env: list[_Variable] | None = None
    install_hint: str | None = None
    provide_cluster_info: bool | None = None


def run_plugin(entry: Entry, environment: Mapping[str, str], limit: float) -> Credential:
    """Run a credential plugin as the caller would. The SDK would use the engine's environment, and no time limit."""

    def failure(what: str, fix: str) -> BadCredentials:
        return BadCredentials(f"The credential plugin of context '{entry.name}' {what}.", fix=fix, scope=Scope.REGION)

    try:
        plugin = msgspec.convert(entry.user["exec"], _Plugin)
    except msgspec.ValidationError as error:
        raise failure(f"is not set up correctly: {error}", "Get your kubeconfig again.") from None
    variables = {**environment, **{each.name: each.value for each in plugin.env or ()}}
    variables["KUBERNETES_EXEC_INFO"] = json.dumps(_request(plugin, entry.cluster))
    program = shutil.which(plugin.command, path=environment["PATH"])
    if program is None:
        hint = " ".join((plugin.install_hint or "Install it.").split())
        raise failure(f"needs `{plugin.command}`, which is not on your PATH", hint)
    log_in = "Log in again, in a terminal: any kubectl command on that context shows how."
    try:
        command = [program, *(plugin.args or ())]
        done = subprocess.run(command, env=variables, stdin=subprocess.DEVNULL, capture_output=True, timeout=limit)
    except subprocess.TimeoutExpired:
        raise failure(f"(`{plugin.command}`) did not finish in {limit:g} s", log_in) from None
    except OSError as error:
        raise failure(f"(`{plugin.command}`) cannot be run: {error.strerror}", "Install it again.") from None
    if done.returncode:
        said = " ".join(done.stderr.decode(errors="replace").split())[-300:].removesuffix(".")
        raise failure(f"(`{plugin.command}`) failed: {said or f'exit status {done.returncode}'}", log_in)
    try:
        return msgspec.json.decode(done.stdout, type=_Answer).status
    except msgspec.DecodeError:
        raise failure(f"(`{plugin.command}`) printed no credentials", log_in) from None


def _request(plugin: _Plugin, cluster: Mapping[str, Any]) -> dict[str, Any]:
    spec: dict[str, Any] = {"interactive": False}
    if plugin.provide_cluster_info:
        spec["cluster"] = {key: cluster[key] for key in _CLUSTER_KEYS if key in cluster}
        for extension in cluster.get("extensions") or ():
            if extension.get("name") == _EXTENSION:
                spec["cluster"]["config"] = extension.get("extension")
    return {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
