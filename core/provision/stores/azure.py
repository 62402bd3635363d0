"""A container in Azure Blob Storage, through its REST API."""

import base64
import os
from collections.abc import Mapping
from email.utils import formatdate, parsedate_to_datetime
from typing import TYPE_CHECKING, Any
from urllib.parse import quote
from xml.etree import ElementTree

from core.provision import tags
from core.provision.contract import Context
from core.provision.key_files import unusable
from core.provision.rest import Rest
from core.provision.stores.azure_logins import FIX, VERSION, Login, login_for
from core.provision.stores.batches import FilePart
from core.provision.stores.contract import Remote, Sight, Stored, Way
from core.provision.stores.locations import Location
from skytui.model.errors import BadRequest, Transient

if TYPE_CHECKING:
    import requests

_BLOCK = 64 << 20
_CONTAINER = {"restype": "container"}
_NOT_FOR_US = (401, 403, 404, 409)  # The last, where an account allows no public access.


class AzureHandle:
    def __init__(self, location: Location, context: Context, *, anonymous: bool) -> None:
        self._location, self._context = location, context
        pattern = context.settings.buckets.endpoints.get("azure", "https://{account}.blob.core.windows.net")
        self.endpoint = pattern.replace("{account}", location.account).rstrip("/")
        timeout = context.settings.provision.api_timeout
        self._rest = Rest(location.root, f"{self.endpoint}/{location.bucket}", timeout, 4 * timeout)
        self._login = Login(location.account) if anonymous else None

    async def look(self) -> Sight:
        path = self._location.path
        if path and (await self._call("HEAD", path, unless=_NOT_FOR_US)).ok:
            return Sight.FILLED
        query = _CONTAINER | {"comp": "list", "maxresults": "1"} | ({"prefix": f"{path}/"} if path else {})
        reply = await self._call("GET", params=query, unless=_NOT_FOR_US)
        if not reply.ok:
            return Sight.MISSING if reply.headers.get("x-ms-error-code") == "ContainerNotFound" else Sight.DENIED
        return Sight.EMPTY if self._xml(reply).find("Blobs/Blob") is None else Sight.FILLED

    async def create(self, region: str | None) -> None:
        await self._call("PUT", params=_CONTAINER, repeatable=False)

    async def mark(self, tags: Mapping[str, str]) -> None:
        metadata = {_header(key): value for key, value in tags.items()}
        await self._call("PUT", params=_CONTAINER | {"comp": "metadata"}, headers=metadata)

    async def origin(self) -> str:
        return (await self._call("GET", params=_CONTAINER)).headers.get(_header(tags.HOME), "")

    async def objects(self) -> dict[str, Stored]:
        found, query = {}, _CONTAINER | {"comp": "list"}
        while True:
            page = self._xml(await self._call("GET", params=query))
            for blob in page.iterfind("Blobs/Blob"):
                size, modified, md5 = (
                    blob.findtext(f"Properties/{name}", "")
                    for name in ("Content-Length", "Last-Modified", "Content-MD5")
                )
                stored = Stored(int(size), parsedate_to_datetime(modified).timestamp(), base64.b64decode(md5).hex())
                found[blob.findtext("Name", "")] = stored
            if not (marker := page.findtext("NextMarker")):
                return found
            query["marker"] = marker

    async def upload(self, key: str, path: str) -> None:
        size = os.path.getsize(path)
        if size <= _BLOCK:
            await self._call("PUT", key, headers={"x-ms-blob-type": "BlockBlob"}, data=FilePart(path) or b"")
            return
        blocks = {base64.b64encode(b"%018d" % start).decode(): start for start in range(0, size, _BLOCK)}
        for name, start in blocks.items():
            await self._call("PUT", key, params={"comp": "block", "blockid": name}, data=FilePart(path, start, _BLOCK))
        listed = "".join(f"<Latest>{name}</Latest>" for name in blocks)
        await self._call("PUT", key, params={"comp": "blocklist"}, data=f"<BlockList>{listed}</BlockList>")

    async def delete(self) -> None:
        await self._call("DELETE", params=_CONTAINER, unless=(404,))

    async def remote(self, way: Way) -> Remote:
        sas = (await self._signer()).sas_for(self._location.bucket) if way == "credentials" else ""
        url = f"{self.endpoint}/{self._location.bucket}?{sas}".rstrip("?")
        return Remote({"type": "azureblob", "no_check_container": "true", "sas_url": url})

    async def _signer(self) -> Login:
        self._login = self._login or await login_for(self._location.account, self._context)
        return self._login

    async def _call(
        self, method: str, key: str = "", unless: tuple[int, ...] = (), headers: Mapping[str, str] = {}, **options: Any
    ) -> "requests.Response":
        stamped = {"x-ms-version": VERSION, "x-ms-date": formatdate(usegmt=True), **headers}
        path = key and f"/{quote(key)}"
        reply = await self._rest.call(method, path, headers=stamped, auth=await self._signer(), **options)
        code = reply.headers.get("x-ms-error-code", str(reply.status_code))
        if code == "AuthenticationFailed":
            raise unusable(f"Azure refuses the credentials for {self._location.root}.", FIX)
        if reply.ok or reply.status_code in unless:
            return reply
        failure = Transient if reply.status_code == 429 or reply.status_code >= 500 else BadRequest
        raise failure(f"{self._location.root} answered {code}.")

    def _xml(self, reply: "requests.Response") -> ElementTree.Element:
        try:
            page = ElementTree.fromstring(reply.content)
        except ElementTree.ParseError:
            page = None
        if page is None or page.tag != "EnumerationResults":
            raise Transient(f"{self._location.root} answered with something other than a listing.")
        return page


def _header(tag: str) -> str:
    return f"x-ms-meta-{tag.replace('-', '')}"  # Its names have no hyphens.
