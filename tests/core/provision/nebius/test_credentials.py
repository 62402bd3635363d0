"""Whose credentials, tenant and projects Nebius is used with."""

import json
import subprocess
import sys

import pytest
import yaml
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import rsa
from nebius.api.nebius.common.v1 import TooManyRequests
from werkzeug import Request, Response

from core.provision.nebius import credentials
from skytui.model.errors import BadCredentials, BadRequest, NoCapacity, NotSetUp, Scope
from skytui.model.resources import Accelerator
from tests.fakes.nebius.bed import TENANT
from tests.fakes.nebius.rules import Refusal
from tests.support.providers import Subject


@pytest.fixture
def put(sandbox):
    (sandbox.user_home / ".nebius").mkdir()
    return lambda name, text, encoding="utf-8": (sandbox.user_home / ".nebius" / name).write_text(text, encoding)


def key_file(private):
    subject = {"alg": "RS256", "private-key": private, "kid": "publickey-1", "iss": "account-1", "sub": "account-1"}
    return json.dumps({"subject-credentials": subject})


async def test_without_files_check_gives_the_fix_and_loads_no_sdk(sandbox):
    with pytest.raises(NotSetUp, match="nebius profile create"):
        await Subject("nebius", sandbox).provider.check(None)
    loaded = "import sys, core.provision.nebius.provider; print({'grpc', 'nebius'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", loaded], text=True) == "set()\n"


async def test_without_the_sdk_check_says_how_to_install_it(sandbox, put, monkeypatch):
    for name in list(sys.modules):
        if name.startswith(("nebius.", "core.provision.nebius.api", "core.provision.nebius.client")):
            monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "nebius", None)
    sandbox.configure(nebius={"endpoint": "http://127.0.0.1:9"})
    with pytest.raises(NotSetUp, match=r"\[nebius\]"):
        await Subject("nebius", sandbox).provider.check(None)
    put("NEBIUS_IAM_TOKEN.txt", "ne1.a")
    with pytest.raises(BadCredentials, match=r"SDK is not installed.*\[nebius\]"):
        await Subject("nebius", sandbox).provider.check(None)


def test_each_place_wins_over_the_one_before(sandbox, put):
    def found():
        return credentials.find(sandbox.caller)

    person = {"auth-type": "federation", "federation-endpoint": "auth", "federation-id": "f", "tenant-id": "tenant-1"}
    robot = {"auth-type": "service account", "service-account-id": "a", "public-key-id": "k"}
    robot["private-key-file-path"] = "~/.nebius/robot.pem"
    put("config.yaml", yaml.dump({"default": "me", "profiles": {"me": person, "robot": robot}}))
    with pytest.raises(BadCredentials, match="nebius iam whoami"):
        found()
    put("credentials.yaml", yaml.dump({"tokens": {"federation/auth/f/me": {"token": "ne1.cached"}}}))
    assert (found().secret, found().tenant) == ("ne1.cached", "tenant-1")
    put("NEBIUS_IAM_TOKEN.txt", '"ne1.file"\r\n', "utf-16")
    assert found().secret == "ne1.file"
    put("credentials.json", key_file("first"), "utf-8-sig")
    assert found().secret == credentials.Key("account-1", "publickey-1", "first")
    put("robot.pem", "second")
    sandbox.env["NEBIUS_PROFILE"] = "robot"
    assert found().secret == credentials.Key("a", "k", "second")
    sandbox.env["NEBIUS_IAM_TOKEN"] = "ne1.variable"
    assert found().secret == "ne1.variable"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("NEBIUS_IAM_TOKEN.txt", "Error: hunter2 has expired"),
        ("NEBIUS_IAM_TOKEN.txt", ""),
        ("credentials.json", '["hunter2"]'),
        ("credentials.json", "hunter2"),
        ("config.yaml", "profiles: {hunter2"),
        ("config.yaml", "default: b\nprofiles: {a: {private-key: hunter2}}"),
        ("config.yaml", "profiles: {a: {private-key: hunter2}}"),
    ],
)
def test_a_bad_file_is_named_and_never_quoted(sandbox, put, name, text):
    put(name, text)
    with pytest.raises(BadCredentials, match=name) as raised:
        credentials.find(sandbox.caller)
    assert raised.value.fix
    assert "hunter2" not in str(raised.value)


async def test_a_key_is_exchanged_once_and_again_when_its_token_is_refused(nebius, user):
    (nebius.folder / "NEBIUS_TENANT_ID.txt").unlink()
    (nebius.folder / "credentials.json").write_text(key_file("hunter2"))
    with pytest.raises(BadCredentials, match="damaged private key"):
        await user().provider.check(None)
    key = rsa.generate_private_key(65537, 2048)
    private = key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption()).decode()
    (nebius.folder / "credentials.json").write_text(key_file(private))
    with pytest.raises(BadCredentials, match="Unknown public key"):
        await user().provider.check(None)
    nebius.public_keys["publickey-1"] = key.public_key()
    nebius.requests.clear()
    nebius.refusals["Project.List"] = [Refusal("RESOURCE_EXHAUSTED", "Slow down", too_many_requests=TooManyRequests())]
    assert await user().provider.check(None) == TENANT
    assert (nebius.requests.count("TokenExchange.Exchange"), nebius.requests.count("Project.List")) == (1, 2)
    nebius.tokens.clear()
    assert await user().provider.check(None) == TENANT


async def test_each_region_uses_its_own_project_and_one_without_is_passed_over(nebius, user):
    team = nebius.add_project("team", "eu-west1")
    nebius.compute.capacity = 0
    for settings, project in (({}, nebius.projects["eu-west1"]), ({"eu-west1": {"project_id": team}}, team)):
        subject = user(region_configs=settings)
        order, reporter = await subject.order(project, 1, region="eu-west1")
        with pytest.raises(NoCapacity, match="Not enough resources"):
            await subject.create(order, reporter)
        assert nebius.store.get(reporter.machines[0].provider_id).metadata.parent_id == project

    order, reporter = await subject.order("b", 1, accelerator=Accelerator(name="B200", count=8))
    with pytest.raises(BadRequest, match="no project in us-central1") as raised:
        await subject.create(order, reporter)
    assert raised.value.scope is Scope.REGION
    await subject.provider.terminate(order, (), reporter)

    nebius.refusals["Project.List"] = [Refusal("PERMISSION_DENIED", "Permission denied")] * 2
    assert await subject.provider.check(None) == TENANT
    with pytest.raises(BadCredentials, match=r"nebius\.region_configs"):
        await user().provider.check(None)


async def test_a_profile_may_name_a_token_endpoint_and_a_domain(nebius, user):
    tokens = ["ne1.revoked", "ne1.ada"]

    @Request.application
    def endpoint(request):
        if request.path != "/token" or request.headers.get("Metadata") != "true":
            return Response("{}", 403)
        return Response(json.dumps({"access_token": tokens.pop(0), "expires_at": "2100-01-01T00:00:00Z"}))

    def write(**profile):
        (nebius.folder / "config.yaml").write_text(yaml.dump({"profiles": {"vm": profile}}))

    url = nebius.serve(endpoint)
    (nebius.folder / "NEBIUS_IAM_TOKEN.txt").unlink()
    write(**{"token-endpoint": f"{url}/token"})
    assert await user().provider.check(None) == TENANT
    write(**{"token-endpoint": f"{url}/other"})
    with pytest.raises(BadCredentials, match="answered 403"):
        await user().provider.check(None)
    write(**{"token-endpoint": url, "endpoint": "api.example.test:443"})
    assert credentials.find(nebius.box.caller).domain == "api.example.test:443"
