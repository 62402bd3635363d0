"""Finds the caller's Google credentials and project, where gcloud and Google's libraries keep them."""

import configparser
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from core.provision.base.key_files import located, read, unusable
from core.provision.contract import ProviderContext
from skytui.model.errors import BadCredentials, NotSetUp, Scope
from skytui.model.requests import Caller

_KEY_VARIABLE = "GOOGLE_APPLICATION_CREDENTIALS"
_LOG_IN = "Run `gcloud auth application-default login`"


@dataclass(frozen=True)
class KeyFile:
    path: Path
    fix: str
    info: dict[str, Any] = field(repr=False)

    def unusable(self, why: str) -> BadCredentials:
        return unusable(f"The GCP credentials in {self.path} {why}.", self.fix)


def key_file(caller: Caller) -> KeyFile:
    if named := caller.variables.get(_KEY_VARIABLE):
        path, fix = located(caller, named), f"Point {_KEY_VARIABLE} at a service account's valid JSON key, or unset it."
        missing = unusable(f"{_KEY_VARIABLE} names {path}, which does not exist.", fix)
    else:
        path, fix = _gcloud_folder(caller) / "application_default_credentials.json", f"{_LOG_IN}."
        missing = NotSetUp(
            "No GCP credentials were found.", fix=f"{_LOG_IN}, or set {_KEY_VARIABLE}.", scope=Scope.PROVIDER
        )
    text = read(path)
    if text is None:
        raise missing
    try:
        info = json.loads(text)
    except json.JSONDecodeError as error:
        raise KeyFile(path, fix, {}).unusable(f"are not valid JSON (line {error.lineno})") from None
    if not isinstance(info, dict):
        raise KeyFile(path, fix, {}).unusable("are not a JSON object")
    return KeyFile(path, fix, info)


def project_id(context: ProviderContext) -> str:
    """In the order of Google's own libraries, after our setting."""
    variables, info = context.caller.variables, key_file(context.caller).info
    project = (
        context.settings.gcp.project_id
        or variables.get("GOOGLE_CLOUD_PROJECT")
        or variables.get("GCLOUD_PROJECT")
        or info.get("project_id")
        or gcloud_property(context.caller, "project")
        or info.get("quota_project_id")
    )
    if not project:
        raise unusable("No GCP project is chosen.", "Run `gcloud config set project ID`, or set gcp.project_id.")
    return str(project).strip()


def gcloud_property(caller: Caller, name: str) -> str | None:
    """One of the `core` section, in gcloud's active configuration."""
    if value := caller.variables.get(f"CLOUDSDK_CORE_{name.upper()}"):
        return value
    folder = _gcloud_folder(caller)
    active = caller.variables.get("CLOUDSDK_ACTIVE_CONFIG_NAME") or (read(folder / "active_config") or "").strip()
    path = folder / "configurations" / f"config_{active or 'default'}"
    parser = configparser.ConfigParser(interpolation=None, strict=False, inline_comment_prefixes=("#", ";"))
    try:
        parser.read_string(read(path) or "")
    except configparser.Error:
        raise unusable(f"gcloud's configuration {path} is damaged.", "Run `gcloud init`.") from None
    return parser.get("core", name, fallback="").strip("\"'") or None


def _gcloud_folder(caller: Caller) -> Path:
    return located(caller, caller.variables.get("CLOUDSDK_CONFIG") or "~/.config/gcloud")
