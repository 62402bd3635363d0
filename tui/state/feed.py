"""Follows the engine in a thread, and starts it again when it goes. It imports no Textual, so that it can run first."""

import threading
import time
from collections import deque
from collections.abc import Callable

from msgspec import Struct

from skytui.backoff import Backoff
from skytui.client.calls import Client
from skytui.client.stream import Stream
from skytui.model.errors import EngineFrozen, EngineLost, LinkDown, LinkLost
from skytui.model.feed import Changes

_STEADY = 5  # Seconds after which a connection counts as having worked.
_LONGEST_PAUSE = 15


class Outage(Struct, frozen=True):
    reason: str
    restarting: bool  # The engine died, as opposed to failing to start.
    link: bool = False  # The link to a remote engine is down. The engine may well be running.
    frozen: bool = False

    @property
    def label(self) -> str:
        return "link down" if self.link else "engine frozen" if self.frozen else "engine down"


class Feed:
    def __init__(self, client: Client) -> None:
        self.waiting: deque[Changes | Outage] = deque()
        self._wake: Callable[[], object] = lambda: None
        self._listening = threading.Event()
        self._client = client
        self._stream: Stream[Changes] | None = None
        self._closed = threading.Event()
        threading.Thread(target=self._follow, name="feed", daemon=True).start()

    def listen(self, wake: Callable[[], object]) -> None:
        """Call `wake` now, and from the feed's thread after each new item."""
        self._wake = wake
        self._listening.set()
        wake()

    def close(self) -> None:
        self._closed.set()
        self._listening.set()
        if self._stream:
            self._stream.close()

    def _follow(self) -> None:
        pause, backoff = 0.0, Backoff(0.25, _LONGEST_PAUSE)
        while not self._closed.wait(pause):
            began = time.monotonic()
            outage = self._watch()
            if not self._closed.is_set():
                self._add(outage)
            steady = outage.restarting and time.monotonic() - began > _STEADY
            if steady or outage.frozen:
                pause = 0.1
                backoff.reset()
            else:
                pause = backoff.next()

    def _watch(self) -> Outage:
        try:
            with self._client.watch() as self._stream:
                if self._closed.is_set():
                    self._stream.close()
                for changes in self._stream:
                    self._add(changes)
        except (LinkLost, LinkDown) as error:
            reason = f"The link to {self._client.host} dropped." if isinstance(error, LinkLost) else error.message
            return Outage(f"{reason} Work goes on there. Reconnecting…", restarting=True, link=True)
        except EngineFrozen as error:
            return Outage(str(error), restarting=False, frozen=True)
        except EngineLost:
            pass
        except Exception as error:  # Whatever it is, the app shows it and this tries again.
            return Outage(str(error) or type(error).__name__, restarting=False)
        return Outage("The engine stopped. Starting it again…", restarting=True)

    def _add(self, item: Changes | Outage) -> None:
        self.waiting.append(item)
        self._listening.wait()  # The first frame needs only the first item. Reading the backlog would delay it.
        self._wake()
