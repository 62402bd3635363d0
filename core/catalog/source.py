"""Downloads price lists from SKYTUI_CATALOG_URL, or else from the hosted lists and their mirror."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from core.catalog.rows import BadList
from skytui.model.requests import Caller

_HOSTED = (
    "https://raw.githubusercontent.com/skypilot-org/skypilot-catalog/master/catalogs/v8",
    "https://skypilot-catalog.s3.us-east-1.amazonaws.com/catalogs/v8",
)
_LARGEST = 256 << 20
_TIMEOUTS_FOR_ALL = 10  # A whole download may take this many times the limit for silence.


class Source(NamedTuple):
    urls: tuple[str, ...] = ()  # They are tried in order.
    folder: Path | None = None


def source_of(caller: Caller) -> Source:
    place = caller.variables.get("SKYTUI_CATALOG_URL", "").strip()
    if not place:
        return Source(urls=_HOSTED)
    if place.lower().startswith(("http://", "https://")):
        return Source(urls=(place.rstrip("/"),))
    if place.startswith("file://"):
        place = unquote(urlsplit(place).path)
    return Source(folder=Path(caller.cwd, caller.expand_home(place)))


def download(url: str, timeout: float, progress: Callable[[int, int | None], None]) -> bytes:
    """This blocks. Its errors name only the host, since a URL may hold a password."""
    import requests

    deadline, data, host = time.time() + timeout * _TIMEOUTS_FOR_ALL, bytearray(), "SKYTUI_CATALOG_URL"
    try:
        host = urlsplit(url).hostname or host
        with requests.get(url, timeout=timeout, stream=True) as reply:
            if reply.status_code != 200:
                raise BadList(f"cannot be fetched: {host} answered {reply.status_code}")
            length = reply.headers.get("Content-Length", "")
            for chunk in reply.iter_content(1 << 16):
                data += chunk
                progress(reply.raw.tell() or len(data), int(length) if length.isdecimal() else None)
                if len(data) > _LARGEST or time.time() > deadline:
                    raise BadList(f"from {host} does not end")
    except requests.Timeout:
        raise BadList(f"cannot be fetched: {host} did not answer in {timeout:g} s") from None
    except requests.exceptions.SSLError:
        raise BadList(f"cannot be fetched: there is no secure connection to {host}") from None
    except (requests.RequestException, ValueError) as error:
        broke_off = data or isinstance(error, requests.exceptions.ChunkedEncodingError)
        raise BadList(f"from {host} broke off" if broke_off else f"cannot be fetched: {host} is unreachable") from None
    return bytes(data)
