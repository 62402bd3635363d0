"""Access tokens for the caller's credentials. The engine's environment and the metadata server are never asked."""

import hashlib
import importlib
import json
import threading
from typing import Any, NamedTuple

from core.provision.base import threads
from core.provision.contract import ProviderContext
from core.provision.gcp.credentials import KeyFile, key_file
from skytui.model.errors import Offline, Scope

SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_GOOGLES_ENDPOINT = "https://oauth2.googleapis.com/token"
# A file's type: the module of google-auth that reads it, and its reader.
_READERS = {
    "authorized_user": ("google.oauth2.credentials", "from_authorized_user_info"),
    "service_account": ("google.oauth2.service_account", "from_service_account_info"),
    "impersonated_service_account": ("google.auth.impersonated_credentials", "from_impersonated_service_account_info"),
    "external_account": ("google.auth.identity_pool", "from_info"),
    "external_account_authorized_user": ("google.auth.external_account_authorized_user", "from_info"),
}


class Token(NamedTuple):
    value: str
    email: str | None  # Whose it is, where Google says.
    quota_project: str | None

    def __repr__(self) -> str:
        return f"Token(of {self.email})"


class _Kept:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.credentials: Any = None


_kept: dict[str, _Kept] = {}


async def access_token(context: ProviderContext, *, rejected: Token | None = None) -> Token:
    """Good for all of Google Cloud, and for a few minutes at least. Never the one that was `rejected`."""
    file = key_file(context.caller)
    endpoint = context.settings.gcp.token_endpoint or _GOOGLES_ENDPOINT
    digest = hashlib.sha256(json.dumps((file.info, endpoint)).encode()).hexdigest()
    kept = _kept.setdefault(digest, _Kept())
    return await threads.reading(_current, kept, file, endpoint, context.settings.provision.api_timeout, rejected)


def _current(kept: _Kept, file: KeyFile, endpoint: str, timeout: float, rejected: Token | None) -> Token:
    with kept.lock:
        credentials = kept.credentials = kept.credentials or _load(file)
        if not credentials.valid or (rejected and rejected.value == credentials.token):
            _refresh(credentials, file, endpoint, timeout)
        return Token(credentials.token, _email(credentials), file.info.get("quota_project_id"))


def _load(file: KeyFile) -> Any:
    from google.auth.credentials import with_scopes_if_required
    from google.auth.exceptions import GoogleAuthError

    kind = str(file.info.get("type"))
    if kind not in _READERS:
        raise file.unusable("are neither a user's nor a service account's")
    module, reader = _READERS[kind]
    try:
        credentials = getattr(importlib.import_module(module).Credentials, reader)(file.info)
        return with_scopes_if_required(credentials, [SCOPE])  # type: ignore[no-untyped-call]
    except (GoogleAuthError, ValueError, TypeError, KeyError, AttributeError):
        # The library's own words may quote the key.
        raise file.unusable("are incomplete or damaged") from None


def _refresh(credentials: Any, file: KeyFile, endpoint: str, timeout: float) -> None:
    from google.auth.exceptions import GoogleAuthError, TransportError
    from google.auth.transport.requests import Request

    send = Request()

    def request(url: str, **options: Any) -> Any:
        return send(endpoint if url == _GOOGLES_ENDPOINT else url, **options | {"timeout": timeout})

    try:
        credentials.refresh(request)
    except GoogleAuthError as error:
        said = str(error.args[0] if error.args else "").strip().rstrip(".")
        if isinstance(error, TransportError) or error.retryable or said.startswith("<"):
            raise Offline(
                "Cannot reach Google's sign-in service.", fix="Check your network.", scope=Scope.PROVIDER
            ) from None
        raise file.unusable(f"were refused ({said[:200]})") from None


def _email(credentials: Any) -> str | None:
    from google.auth import jwt

    if identity := getattr(credentials, "id_token", None):
        # It came straight from Google, and only names the profile that the access token is to open.
        claims = jwt.decode(identity, verify=False)  # type: ignore[no-untyped-call]
        return str(claims.get("email", "")) or None
    return getattr(credentials, "service_account_email", None) or getattr(credentials, "account", None) or None
