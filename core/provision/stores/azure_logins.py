"""Finds a key or a SAS for an Azure storage account, in the Azure CLI's variables or through that program."""

import base64
import binascii
import hashlib
import hmac
import re
import shutil
import subprocess
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, urlencode, urlsplit

from core.provision import threads
from core.provision.contract import Context
from core.provision.key_files import unusable
from core.remote.programs import caller_environment
from skytui.model.errors import NotSetUp, Scope

if TYPE_CHECKING:
    import requests

VERSION = "2021-08-06"
_UNSET_TERMS = 7  # A snapshot, an encryption scope and five headers.
FIX = "Run `az login`, or set AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN."
_SIGNED_HEADERS = (
    *("Content-Encoding", "Content-Language", "Content-Length", "Content-MD5", "Content-Type", "Date"),
    *("If-Modified-Since", "If-Match", "If-None-Match", "If-Unmodified-Since", "Range"),
)


@dataclass(frozen=True)
class Login:
    account: str
    key: str = field(default="", repr=False)
    sas: str = field(default="", repr=False)

    def __call__(self, request: "requests.PreparedRequest") -> "requests.PreparedRequest":
        """Signs it, as requests' `auth`."""
        url = urlsplit(str(request.url))
        if self.sas:
            request.url = f"{request.url}{'&' if url.query else '?'}{self.sas}"
        elif self.key:
            headers = {name.lower(): value for name, value in request.headers.items()}
            if headers.get("content-length") == "0":
                del headers["content-length"]
            lines = [str(request.method), *(headers.get(name.lower(), "") for name in _SIGNED_HEADERS)]
            lines += [f"{name}:{headers[name]}" for name in sorted(headers) if name.startswith("x-ms-")]
            lines += [
                f"/{self.account}{url.path}",
                *(f"{name}:{value}" for name, value in sorted(parse_qsl(url.query))),
            ]
            request.headers["Authorization"] = f"SharedKey {self.account}:{self._signature(lines)}"
        return request

    def sas_for(self, container: str) -> str:
        """A node gets this rather than the account's key. It is the same all year, so mounts need not change."""
        if not self.key:
            return self.sas
        terms = {"sp": "racwdl", "se": f"{time.gmtime().tm_year + 2}-01-01T00:00:00Z", "sv": VERSION, "sr": "c"}
        lines = [terms["sp"], "", terms["se"], f"/blob/{self.account}/{container}", "", "", "", VERSION, terms["sr"]]
        return urlencode(terms | {"sig": self._signature([*lines, *[""] * _UNSET_TERMS])})

    def _signature(self, lines: list[str]) -> str:
        digest = hmac.digest(base64.b64decode(self.key), "\n".join(lines).encode(), hashlib.sha256)
        return base64.b64encode(digest).decode()


def default_account(context: Context) -> str | None:
    variables = context.caller.variables
    written = context.settings.azure.storage_account or variables.get("AZURE_STORAGE_ACCOUNT")
    return written or _connection(context).get("AccountName")


async def login_for(account: str, context: Context) -> Login:
    variables, connection = context.caller.variables, _connection(context)
    key, sas = "", ""
    if connection.get("AccountName") == account:
        key, sas = connection.get("AccountKey", ""), connection.get("SharedAccessSignature", "")
    elif variables.get("AZURE_STORAGE_ACCOUNT", account) == account:
        key, sas = variables.get("AZURE_STORAGE_KEY", ""), variables.get("AZURE_STORAGE_SAS_TOKEN", "")
    if sas and not key:
        return Login(account, sas=sas.strip().removeprefix("?"))
    key = key.strip() or await threads.reading(_ask_az, account, context)
    try:
        base64.b64decode(key, validate=True)
    except (binascii.Error, ValueError):
        raise unusable(f"The key for the storage account {account} is damaged.", FIX) from None
    return Login(account, key=key)


def _connection(context: Context) -> dict[str, str]:
    parts = context.caller.variables.get("AZURE_STORAGE_CONNECTION_STRING", "").split(";")
    given = {name.strip(): value.strip() for name, _, value in (part.partition("=") for part in parts)}
    # One with a SAS names the account only in its endpoint: in the host, or for an emulator in the path.
    named = re.fullmatch(r"https?://(?:(\w+)\.(?:[\w.-]+\.)?blob\.[^/]+|[^/]+/(\w+))/?", given.get("BlobEndpoint", ""))
    return {"AccountName": named[1] or named[2]} | given if named else given


def _ask_az(account: str, context: Context) -> str:
    caller = context.caller
    program = shutil.which("az", path=caller.path)
    if not program:
        raise NotSetUp(f"No credentials for the storage account {account} were found.", fix=FIX, scope=Scope.PROVIDER)
    first_key = ("--query", "[0].value", "-o", "tsv")
    command = [program, "storage", "account", "keys", "list", "--account-name", account, *first_key]
    environment = caller_environment(caller) | {k: v for k, v in caller.variables.items() if k.startswith("AZURE_")}
    try:
        limit = context.settings.provision.api_timeout
        done = subprocess.run(
            command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=limit
        )
    except (OSError, subprocess.TimeoutExpired):
        raise unusable(f"`az` did not answer for the storage account {account}.", FIX) from None
    if done.returncode or not done.stdout.strip():
        said = " ".join(done.stderr.split())[:200].rstrip(".")
        raise unusable(f"`az` gives no key for the storage account {account}: {said}.", FIX)
    return done.stdout.strip()
