"""Finds the keys and the endpoint of each store that speaks S3, in the files that SkyPilot's users have."""

import os
import re
from typing import NamedTuple

from msgspec.structs import replace

from core.provision.aws.credentials import Profile
from core.provision.base.key_files import located, read, unusable
from core.provision.contract import ProviderContext
from skytui.model.errors import BadCredentials, NotSetUp, Scope


class _Files(NamedTuple):
    profile: str
    credentials: str
    config: str
    endpoint: str = ""


_R2_ACCOUNT = "~/.cloudflare/accountid"
_FILES = {
    "r2": _Files("r2", "~/.cloudflare/r2.credentials", os.devnull),
    "nebius": _Files("nebius", "~/.aws/credentials", "~/.aws/config"),
    "coreweave": _Files("cw", "~/.coreweave/cw.credentials", "~/.coreweave/cw.config", "https://cwobject.com"),
    "vastdata": _Files("vastdata", "~/.vastdata/vastdata.credentials", "~/.vastdata/vastdata.config"),
    "oci": _Files("oci", "~/.oci/s3.credentials", "~/.oci/s3.config"),
}


class Login:
    def __init__(self, store: str, context: ProviderContext) -> None:
        self._store, self._context, self._files = store, context, _FILES.get(store)
        files = self._files
        self.profile = self._from(files.credentials, files.config, files.profile) if files else Profile(context.caller)
        self.nobody = self._from(os.devnull, os.devnull, "")

    @property
    def endpoint(self) -> str:
        """Return the URL, or "" for AWS's own endpoint."""
        settings, variables = self._context.settings, self.profile.variables
        written = settings.buckets.endpoints.get(self._store)
        if not self._files:
            written = written or settings.aws.endpoint
            written = written or variables.get("AWS_ENDPOINT_URL_S3") or variables.get("AWS_ENDPOINT_URL")
        if written := written or self._keys().get("endpoint_url"):
            return written.rstrip("/")
        if self._store == "r2":
            account = (read(located(self._context.caller, _R2_ACCOUNT)) or "").strip()
            if not re.fullmatch(r"\w+", account):
                raise unusable("No R2 account is set up.", f"Put your Cloudflare account's id in {_R2_ACCOUNT}.")
            return f"https://{account}.r2.cloudflarestorage.com"
        if self._files and not self._files.endpoint:
            fix = f"Set endpoint_url under [profile {self._files.profile}] in {self._files.config}."
            raise unusable(f"The endpoint of {self._store} is not known.", fix)
        return self._files.endpoint if self._files else ""

    @property
    def region(self) -> str:
        return self._keys().get("region") or "auto" if self._files else self.profile.region

    @property
    def names_bucket_in_host(self) -> bool:
        return not self.endpoint or bool(re.search(r"(cwobject|cwlota)\.com$", self.endpoint))

    def require(self) -> None:
        if not self._files:
            self.profile.require()
        elif not self._keys().keys() >= {"aws_access_key_id", "aws_secret_access_key"}:
            raise NotSetUp(f"No {self._store} credentials found.", fix=self._fix(), scope=Scope.PROVIDER)

    def refused(self, why: str) -> BadCredentials:
        return unusable(f"The {self._store} credentials cannot be used: {why.rstrip('.')}.", self._fix())

    def _fix(self) -> str:
        if not self._files:
            return self.profile.renewal()
        place = f"under [{self._files.profile}] in {self._files.credentials}"
        return f"Put a valid aws_access_key_id and aws_secret_access_key {place}."

    def _keys(self) -> dict[str, str]:
        return self.profile.keys(self.profile.name)

    def _from(self, credentials: str, config: str, profile: str) -> Profile:
        variables = {"AWS_SHARED_CREDENTIALS_FILE": credentials, "AWS_CONFIG_FILE": config, "AWS_PROFILE": profile}
        bundle = {"AWS_CA_BUNDLE": self._context.caller.variables.get("AWS_CA_BUNDLE", "")}
        return Profile(replace(self._context.caller, variables=variables | bundle))
