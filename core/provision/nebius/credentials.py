"""Finds the caller's Nebius credentials, in the files that SkyPilot uses or in a profile of the Nebius CLI."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from core.provision.base.key_files import located, read, unusable
from core.provision.contract import ProviderContext
from skytui.model.cloud_settings.nebius import NebiusSettings
from skytui.model.errors import BadCredentials, NotSetUp, Scope
from skytui.model.requests import Caller

_TOKEN_FILE = "NEBIUS_IAM_TOKEN.txt"
_NEW_TOKEN = f"`nebius iam get-access-token > ~/.nebius/{_TOKEN_FILE}`"
_NEW_KEY = "Make a key with `nebius iam auth-public-key generate --service-account-id ID --output {}`."


@dataclass(frozen=True)
class Key:
    service_account: str
    id: str
    private: str = field(repr=False)


@dataclass(frozen=True)
class TokenEndpoint:
    """A Nebius VM gets the tokens of its own service account here."""

    url: str


@dataclass(frozen=True)
class Login:
    source: str
    fix: str
    secret: Key | TokenEndpoint | str = field(repr=False)  # A string is an access token.
    tenant: str | None = None
    project: str | None = None  # This is the project that the CLI works in.
    domain: str | None = None

    def unusable(self, why: str) -> BadCredentials:
        return unusable(f"The Nebius credentials in {self.source} {why}.", self.fix)


def find(caller: Caller, key_file: str | None = None) -> Login:
    """Return the caller's login. A key wins over a token in a file, since the token expires within a day."""
    folder = Path(caller.home, ".nebius")
    if key_file:
        return _key_file(located(caller, key_file))
    if token := caller.variables.get("NEBIUS_IAM_TOKEN"):
        return _token("NEBIUS_IAM_TOKEN", "Set it to what `nebius iam get-access-token` prints.", token)
    if name := caller.variables.get("NEBIUS_PROFILE"):
        return _profile(caller, folder, name)
    if (folder / "credentials.json").exists():
        return _key_file(folder / "credentials.json")
    if (token := read(folder / _TOKEN_FILE)) is not None:
        return _token(str(folder / _TOKEN_FILE), f"Run {_NEW_TOKEN}.", token)
    if (folder / "config.yaml").exists():
        return _profile(caller, folder, None)
    fix = "Run `nebius profile create`, or put a service account's key in ~/.nebius/credentials.json."
    raise NotSetUp("No Nebius credentials were found.", fix=fix, scope=Scope.PROVIDER)


def named_tenant(context: ProviderContext, login: Login) -> str | None:
    if tenant := context.settings.nebius.tenant_id or login.tenant:
        return tenant
    path = Path(context.caller.home, ".nebius", "NEBIUS_TENANT_ID.txt")
    words = _words(read(path) or "")
    if len(words) > 1:
        raise unusable(f"{path} holds more than a tenant's id.", "Keep one id in it, or set nebius.tenant_id.")
    return words[0] if words else None


def _token(source: str, fix: str, text: str, **defaults: str | None) -> Login:
    words = _words(text)
    login = Login(source, fix, "".join(words), **defaults)
    if len(words) != 1 or not (words[0].isascii() and words[0].isprintable()):
        raise login.unusable("are not one access token")
    return login


def _words(text: str) -> list[str]:
    """Split the text into words, without comments or the quotes that jq leaves unless it is given -r."""
    return [word.strip('"') for line in text.splitlines() if not line.startswith("#") for word in line.split()]


def _key_file(path: Path, **defaults: str | None) -> Login:
    source, fix = str(path), _NEW_KEY.format(path)
    try:
        subject = json.loads(read(path) or "")["subject-credentials"]
        return Login(source, fix, Key(*(str(subject[name]) for name in ("sub", "kid", "private-key"))), **defaults)
    except json.JSONDecodeError as error:
        raise Login(source, fix, "").unusable(f"are not valid JSON (line {error.lineno})") from None
    except (LookupError, TypeError):
        raise Login(source, fix, "").unusable("are not a service account's key") from None


def _profile(caller: Caller, folder: Path, name: str | None) -> Login:
    path = folder / "config.yaml"
    config = _yaml(path)
    profiles = _map(config.get("profiles"))
    name = name or str(config.get("default") or next(iter(profiles), "default"))
    if name not in profiles:
        raise unusable(f"{path} has no profile {name}.", "See `nebius profile list`, or run `nebius profile create`.")
    profile = {key: str(value) for key, value in _map(profiles.get(name)).items() if value}
    source = f"the profile {name} of {path}"
    defaults = {
        "tenant": profile.get("tenant-id"),
        "project": profile.get("parent-id"),
        "domain": profile.get("endpoint"),
    }
    if profile.get("auth-type") == "federation":
        cached = f"federation/{profile.get('federation-endpoint')}/{profile.get('federation-id')}/{name}"
        token = _map(_map(_yaml(folder / "credentials.yaml").get("tokens")).get(cached)).get("token")
        return _token(source, "Log in again with `nebius iam whoami`.", str(token or ""), **defaults)
    if file := profile.get("token-file"):
        return _token(file, "Put a new token there.", read(located(caller, file)) or "", **defaults)
    if url := profile.get("token-endpoint"):
        return Login(source, "Give this VM a service account.", TokenEndpoint(url), **defaults)
    if file := profile.get("service-account-credentials-file-path"):
        return _key_file(located(caller, file), **defaults)
    file = profile.get("private-key-file-path")
    private = read(located(caller, file)) if file else profile.get("private-key")
    key = Key(profile.get("service-account-id", ""), profile.get("public-key-id", ""), private or "")
    login = Login(source, "Run `nebius profile create`.", key, **defaults)
    if not (key.service_account and key.id and key.private):
        raise login.unusable("are missing or incomplete")
    return login


def _yaml(path: Path) -> dict[str, Any]:
    try:
        return _map(yaml.safe_load(read(path) or ""))
    except yaml.YAMLError as error:
        line = f" (line {mark.line + 1})" if (mark := getattr(error, "problem_mark", None)) else ""
        raise unusable(
            f"{path} is not valid YAML{line}.", "Fix it, or remove it and run `nebius profile create`."
        ) from None


def _map(value: object) -> dict[str, Any]:
    return {str(key): item for key, item in value.items()} if isinstance(value, dict) else {}


def node_service_account(settings: NebiusSettings) -> str:
    name = settings.remote_identity or ""
    return name if name.startswith("serviceaccount-") else ""
