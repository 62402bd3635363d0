"""Lists the stores, and works out the store, bucket and path that a task's bucket refers to."""

import re
from typing import NamedTuple

from msgspec import Struct

from core.provision.contract import ProviderContext
from core.provision.object_stores.azure_logins import default_account
from skytui.model.errors import BadInput
from skytui.model.task import Bucket
from skytui.task.mounts import scheme_of


class Kind(NamedTuple):
    scheme: str
    cloud: str  # This names its section of the config, and the provider whose machines are nearest.
    has_identities: bool = False  # Its cloud's machines can access it without keys.


KINDS = {
    "s3": Kind("s3", "aws", has_identities=True),
    "gcs": Kind("gs", "gcp", has_identities=True),
    "azure": Kind("https", "azure"),
    "r2": Kind("r2", "cloudflare"),
    "nebius": Kind("nebius", "nebius"),
    "coreweave": Kind("cw", "coreweave"),
    "vastdata": Kind("vastdata", "vastdata"),
    "oci": Kind("oci", "oci"),
}
_UNSUPPORTED = {"cos": "IBM's store", "ibm": "IBM's store", "hf": "Hugging Face's store", "volume": "`store: volume`"}
_AZURE = re.compile(r"https://(?P<account>[a-z0-9]+)\.blob\.core\.windows\.net/(?P<path>[^?]+)")
_EXISTING_NAME = re.compile(r"[A-Za-z0-9][\w.-]*", re.ASCII)
_NEW_NAME = re.compile(r"[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]")
_NEW_NAMES = {
    "gcs": re.compile(r"[a-z0-9][a-z0-9._-]{1,61}[a-z0-9]"),
    "azure": re.compile(r"[a-z0-9][a-z0-9-]{1,61}[a-z0-9]"),
    "oci": _EXISTING_NAME,
}


class Location(Struct, frozen=True):
    store: str
    bucket: str
    path: str = ""
    account: str = ""  # Azure's storage account.

    @property
    def root(self) -> str:
        host = f"{self.account}.blob.core.windows.net/" if self.account else ""
        return f"{KINDS[self.store].scheme}://{host}{self.bucket}"

    def __str__(self) -> str:
        return f"{self.root}/{self.path}".rstrip("/")


def existing(bucket: Bucket) -> Location | None:
    """Return the location that `source` names, or None if it names none. Raise BadInput if it is invalid."""
    if bucket.store in _UNSUPPORTED:
        raise _unsupported(str(bucket.store))
    if not isinstance(bucket.source, str) or not (scheme := scheme_of(bucket.source)):
        return None
    store = next((store for store, kind in KINDS.items() if kind.scheme == scheme), None)
    if store is None:
        raise _unsupported(scheme)
    account, path = "", bucket.source.partition("://")[2]
    if store == "azure":
        if not (found := _AZURE.fullmatch(bucket.source)):
            raise BadInput(
                "an https:// source has to be https://ACCOUNT.blob.core.windows.net/CONTAINER, with no query"
            )
        account, path = found.groups()
    name, _, path = path.partition("/")
    if not _EXISTING_NAME.fullmatch(name):
        raise BadInput(f"{bucket.source} does not name a bucket")
    if bucket.store not in (None, store):
        raise BadInput(f"{bucket.source} is not in `store: {bucket.store}`; remove one of them")
    return Location(store, name, path.strip("/"), account)


def named(name: str, store: str, context: ProviderContext) -> Location:
    if not _NEW_NAMES.get(store, _NEW_NAME).fullmatch(name) or ".." in name:
        raise BadInput(f"'{name}' cannot be a bucket's name in {store}; use 3 to 63 small letters, digits and hyphens")
    if store != "azure":
        return Location(store, name)
    if not (account := default_account(context)):
        raise BadInput(f"bucket {name} needs a storage account; set azure.storage_account")
    return Location(store, name, account=account)


def _unsupported(name: str) -> BadInput:
    return BadInput(f"skytui does not support {_UNSUPPORTED.get(name, name)}; it has {', '.join(KINDS)}")
