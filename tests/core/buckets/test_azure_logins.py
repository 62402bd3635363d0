import pytest
from msgspec.structs import replace

from core.provision.contract import Context
from core.provision.stores.azure_logins import Login, default_account, login_for
from core.remote.pool import LinkPool
from skytui.model.settings import Settings

SAS = "sv=2021-08-06&sr=c&sig=dummy%3D"


@pytest.mark.parametrize(
    "endpoint",
    ["https://lab.blob.core.windows.net/", "https://lab.blob.core.usgovcloudapi.net", "http://127.0.0.1:10000/lab"],
)
async def test_a_connection_string_with_a_sas_names_its_account_only_in_the_endpoint(sandbox, endpoint):
    variables = {"AZURE_STORAGE_CONNECTION_STRING": f"BlobEndpoint={endpoint};\nSharedAccessSignature={SAS}"}
    context = Context(sandbox.home, replace(sandbox.caller, variables=variables), Settings(), LinkPool())
    assert default_account(context) == "lab"
    assert await login_for("lab", context) == Login("lab", sas=SAS)
