import time
from datetime import datetime
from urllib.parse import parse_qsl

import pytest
from msgspec.structs import replace

from core.provision.contract import ProviderContext
from core.provision.object_stores.azure_logins import Login, default_account, login_for
from core.provision.object_stores.contract import ProbeResult
from core.provision.object_stores.handles import handle_on
from core.provision.object_stores.locations import Location
from core.remote.pool import LinkPool
from skytui.config.load import load_config
from skytui.model.errors import BadCredentials, Offline, Transient
from skytui.model.settings import Settings
from tests.fakes.blob_service import ACCOUNT, TOKEN, USER, BlobService

SAS = "sv=2021-08-06&sr=c&sig=dummy%3D"


@pytest.mark.parametrize(
    "endpoint",
    ["https://lab.blob.core.windows.net/", "https://lab.blob.core.usgovcloudapi.net", "http://127.0.0.1:10000/lab"],
)
async def test_a_connection_string_with_a_sas_names_its_account_only_in_the_endpoint(sandbox, endpoint):
    variables = {"AZURE_STORAGE_CONNECTION_STRING": f"BlobEndpoint={endpoint};\nSharedAccessSignature={SAS}"}
    context = ProviderContext(sandbox.home, replace(sandbox.caller, variables=variables), Settings(), LinkPool())
    assert default_account(context) == "lab"
    assert await login_for("lab", context) == Login("lab", sas=SAS)


def container(box, **variables):
    settings = load_config(box.home, box.caller).settings
    context = ProviderContext(box.home, replace(box.caller, variables=variables), settings, LinkPool())
    return handle_on(Location("azure", "runs", "", ACCOUNT), context)


@pytest.mark.parametrize("lack", ["the role to list keys", "an account that takes keys"])
async def test_a_user_without_a_working_key_uses_the_token_and_nodes_get_a_delegated_sas(sandbox, monkeypatch, lack):
    (sandbox.user_home / ".netrc").write_text("default login me password dummy\n")
    with BlobService(sandbox.root) as service:
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", service.certificate)
        service.admit(sandbox, may_list_keys="account" in lack)
        service.allows_keys = "role" in lack
        bucket = container(sandbox)
        assert await bucket.probe() is ProbeResult.MISSING
        await bucket.create(None)
        await bucket.upload("a", str(sandbox.write("a", "1")))
        assert service.contents("runs") == {"a": "1"}
        remote = await bucket.remote("credentials")
    terms = dict(parse_qsl(remote.options["sas_url"].partition("?")[2]))
    assert (terms["skoid"], terms["sr"], terms["sp"]) == (USER, "c", "racwdl") and TOKEN not in remote.config
    ends = datetime.fromisoformat(terms["se"]).timestamp()
    assert terms["se"] == terms["ske"] and time.time() + 6.9 * 86400 < ends == remote.valid_until


async def test_failures_name_their_cause_and_never_the_sas(sandbox, monkeypatch):
    with BlobService(sandbox.root) as service:
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", service.certificate)
        service.admit(sandbox)
        for key, said in {"d3Jvbmc=": "refuses the credentials", "not a key": "is damaged"}.items():
            with pytest.raises(BadCredentials, match=said):
                await container(sandbox, AZURE_STORAGE_KEY=key).probe()
        for page in ("<html><body>Log in to the hotel's network</body></html>", "Log in"):
            service.impostor = page
            with pytest.raises(Transient, match="something other than"):
                await container(sandbox).objects()
        (sandbox.bin / "az").write_text("#!/bin/sh\necho ERROR: Please run az login >&2; exit 1")
        with pytest.raises(BadCredentials, match="Please run az login"):
            await container(sandbox).probe()
    with pytest.raises(Offline, match="connection refused") as failure:
        await container(sandbox, AZURE_STORAGE_SAS_TOKEN=SAS).probe()
    assert "dummy" not in str(failure.value)
