"""boto3 clients that act for a caller. Importing this takes a third of a second, so only threads do."""

import logging
import threading
from collections.abc import Hashable
from typing import Any

import boto3
import botocore.session
from botocore.config import Config
from botocore.loaders import create_loader

from core.provision.aws import chain
from core.provision.aws.profile import Profile
from core.provision.contract import ProviderContext

logging.getLogger("botocore").setLevel(logging.CRITICAL)  # It logs a traceback for each expired login.

_KEPT = 8
_LOADER = create_loader()  # Shared, since it keeps the services' models, which are slow to read.
_LOCK = threading.Lock()
_sessions: dict[Hashable, "Session"] = {}


class _Routed(botocore.session.Session):
    """The clients that fetch credentials follow the configured endpoint too."""

    endpoint: str | None = None
    variables: dict[str, str] = {}

    def create_client(self, service_name: str, *arguments: Any, **options: Any) -> Any:
        own = self.variables.get(f"AWS_ENDPOINT_URL_{service_name.upper().replace('-', '_')}")
        options["endpoint_url"] = (
            options.get("endpoint_url") or self.endpoint or own or self.variables.get("AWS_ENDPOINT_URL")
        )
        return super().create_client(service_name, *arguments, **options)


class Session:
    def __init__(self, profile: Profile, endpoint: str | None, timeout: float) -> None:
        core = _Routed()
        core.endpoint, core.variables = endpoint, profile.variables
        core.register_component("data_loader", _LOADER)
        settings = {
            "config_file": profile.config_file,
            "credentials_file": profile.credentials_file,
            "profile": profile.named,
            "region": profile.region,
            "ca_bundle": profile.path("AWS_CA_BUNDLE"),
            "defaults_mode": "legacy",  # `auto` would ask the metadata service.
        }
        for name, value in settings.items():
            if value:
                core.set_config_variable(name, str(value))
        # botocore would repeat a lack of capacity, which comes as HTTP 500. `api` repeats what deserves it.
        limits = Config(
            connect_timeout=timeout, read_timeout=timeout, retries={"total_max_attempts": 1}, max_pool_connections=32
        )
        core.set_default_client_config(limits)
        core.register_component("credential_provider", chain.resolver(core, profile, timeout))
        self.boto3 = boto3.Session(botocore_session=core)
        self._clients: dict[tuple[str, str], Any] = {}
        self._lock = threading.Lock()

    def client(self, service: str, region: str, *, keep: bool = True) -> Any:
        """Threads may share clients, but not the making of them. One for EC2 takes 2 MB."""
        with self._lock:
            client = self._clients.get((service, region))
            client = client or self.boto3.client(service, region_name=region)  # type: ignore[call-overload]
            if keep:
                self._clients[service, region] = client
            return client


def session_for(context: ProviderContext) -> Session:
    """The same one until the caller's files or variables change."""
    profile = Profile(context.caller)
    profile.require()
    options = (context.settings.aws.endpoint, context.settings.provision.api_timeout)
    key = (profile.fingerprint, options)
    with _LOCK:
        session = _sessions.pop(key) if key in _sessions else Session(profile, *options)
        _sessions[key] = session  # The one used last comes last.
        if len(_sessions) > _KEPT:
            del _sessions[next(iter(_sessions))]
    return session


def forget(session: Session) -> None:
    """After its credentials were refused, so that the next call sees a new login."""
    with _LOCK:
        for key in [key for key, kept in _sessions.items() if kept is session]:
            del _sessions[key]
