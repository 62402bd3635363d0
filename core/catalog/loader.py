"""Keeps one cloud's list current. Whoever asks gets the last good one at once, and waits only for the first."""

import asyncio
import contextlib
import time
from pathlib import Path

from core.catalog import cache
from core.catalog.cache import Copy
from core.catalog.price_list import PriceList
from core.catalog.reader import read_list
from core.catalog.rows import BadList
from core.catalog.source import Source, download
from skytui import display
from skytui.background import in_thread
from skytui.model.errors import Offline, ProviderError, Scope
from skytui.model.prices import Prices

_FRESH_FOR = 7 * 3600  # How often the hosted lists change.
_WORTH_A_WARNING = 24 * 3600
_TRUSTED_OVER_A_SHORT_ONE = 7 * 24 * 3600
_RETRY_AFTER = 60
_RETRY_AFTER_WITH_NONE = 2


class PriceListLoader:
    def __init__(self, cloud: str, source: Source, cache_file: Path) -> None:
        self._cloud = cloud
        self._source = source
        self._cache_file = cache_file
        self._file = source.folder and source.folder / cloud / "vms.csv"
        self._file_seen: object = None
        self._error = ""
        self._tried_at = 0.0
        self._progress: tuple[int, int | None] = (0, None)
        self._work: asyncio.Task[None] | None = None
        self._usable = asyncio.Event()  # It is set once callers have no reason to wait any longer.
        self.copy: Copy | None = None

    @property
    def state(self) -> Prices:
        received, total = self._progress
        fix = "Check SKYTUI_CATALOG_URL." if len(self._source.urls) < 2 else "Check your network."
        return Prices(
            cloud=self._cloud,
            as_of=self.copy.as_of if self.copy else None,
            loading=self._work is not None,
            received=received,
            total=total,
            error=self._error,
            fix=fix if self._error else "",
        )

    async def prices(self, timeout: float) -> PriceList:
        self.refresh(timeout)
        await self._usable.wait()
        if self.copy is None:
            raise (ProviderError if self._file else Offline)(self._error, fix=self.state.fix, scope=Scope.PROVIDER)
        age = time.time() - self.copy.as_of
        stale = self._error or (age > _WORTH_A_WARNING and not self._file)
        old = f"The prices of {self._cloud} are {display.age(age)} old."
        self.copy.prices.staleness = f"{old} {self._error or 'Newer ones are being fetched.'}" if stale else ""
        return self.copy.prices

    def refresh(self, timeout: float, *, force: bool = False) -> None:
        """Start a refresh, if one is due."""
        if self._work is None and (force or self._is_due()):
            if self._file or self.copy is None:
                self._usable.clear()
            self._progress = (0, None)
            self._work = asyncio.create_task(self._refresh(timeout, force))

    def _is_due(self) -> bool:
        if self._file:
            return _version(self._file) != self._file_seen
        if self.copy and 0 <= time.time() - self.copy.as_of < _FRESH_FOR:
            return False
        return not 0 <= time.time() - self._tried_at < (_RETRY_AFTER if self.copy else _RETRY_AFTER_WITH_NONE)

    async def _refresh(self, timeout: float, force: bool) -> None:
        try:
            if self._file:
                self._file_seen = _version(self._file)
                self.copy = await in_thread(self._read_file)
            else:
                self.copy = self.copy or await in_thread(self._read_cache)
                if self.copy:
                    self._usable.set()
                if force or self._is_due():
                    self.copy = await in_thread(lambda: self._download(timeout))
            self._error = ""
        except BadList as error:
            self._error = f"The price list of {self._cloud} {error}."
            self.copy = self.copy or await in_thread(self._read_cache)
        finally:
            self._tried_at, self._work = time.time(), None
            self._usable.set()

    def _read_cache(self) -> Copy | None:
        return cache.load(self._cache_file, self._cloud)

    def _read_file(self) -> Copy:
        assert self._file
        try:
            return self._accept(self._file.read_bytes(), self._file.stat().st_mtime)
        except OSError as error:
            raise BadList(f"cannot be read from {self._file}: {error.strerror}") from None

    def _download(self, timeout: float) -> Copy:
        *first, last = self._source.urls
        for url in first:
            with contextlib.suppress(BadList):
                return self._download_from(url, timeout)
        return self._download_from(last, timeout)

    def _download_from(self, url: str, timeout: float) -> Copy:
        def note(received: int, total: int | None) -> None:
            self._progress = (received, total)

        data = download(f"{url}/{self._cloud}/vms.csv", timeout, note)
        if self.copy and time.time() - self.copy.as_of < _TRUSTED_OVER_A_SHORT_ONE and _looks_cut(data, self.copy.data):
            raise BadList("arrived incomplete")
        return self._accept(data, time.time())

    def _accept(self, data: bytes, as_of: float) -> Copy:
        copy = Copy(read_list(self._cloud, data), as_of, data)
        cache.save(self._cache_file, data, as_of)
        return copy


def _looks_cut(new: bytes, old: bytes) -> bool:
    """A list that was cut at its origin arrives whole, and may well be valid CSV."""
    return len(new) < len(old) and (len(new) < len(old) / 2 or old.startswith(new) or not new.endswith(b"\n"))


def _version(file: Path) -> object:
    try:
        status = file.stat()
    except OSError as error:
        return error.errno
    return status.st_ino, status.st_size, status.st_ctime_ns
