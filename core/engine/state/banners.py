"""Holds the banners that clients show: why work at a provider is paused, and any warnings about the home."""

from core.engine.state.feed import Feed
from skytui.model.errors import BadCredentials, Offline, Scope
from skytui.sanitise import one_line


def pauses_work(error: BaseException) -> bool:
    """Return whether only the user, or time, can fix the error. A refusal in one region is not of this kind."""
    return isinstance(error, Offline) or (isinstance(error, BadCredentials) and error.scope is Scope.PROVIDER)


class Banners:
    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._texts: dict[tuple[str, str], str] = {}  # The key is a cloud and an account.
        self._warnings: tuple[str, ...] = ()

    @property
    def current(self) -> tuple[str, ...]:
        return (*self._warnings, *dict.fromkeys(self._texts.values()))

    def warn(self, *warnings: str) -> None:
        """Replace the earlier warnings with these."""
        if warnings != self._warnings:
            self._warnings = warnings
            self._feed.announce(self.current)

    def show(self, cloud: str, account: str, error: BaseException) -> None:
        self._change(self._texts | {(cloud, account): one_line(f"Work on {cloud} is paused: {error}")})

    def clear(self, cloud: str, account: str) -> None:
        self.keep_only(self._texts.keys() - {(cloud, account)})

    def keep_only(self, accounts: set[tuple[str, str]]) -> None:
        self._change({key: text for key, text in self._texts.items() if key in accounts})

    def _change(self, texts: dict[tuple[str, str], str]) -> None:
        before, self._texts = self.current, texts
        if self.current != before:
            self._feed.announce(self.current)
