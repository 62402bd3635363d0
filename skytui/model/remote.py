"""Messages that only a remote client and its engine exchange."""

from msgspec import Struct

RUN_LOGIN = "Run `skytui login`."  # The app replaces this part of a banner, to name its own key.


class Prompt(Struct, frozen=True, kw_only=True):
    host: str
    text: str = ""  # It comes from the host or from OpenSSH, and is not sanitised.
    id: str = ""  # An answer is sent with this. Without one, the text is only to be shown.
    logged_in: bool = False


class Waiting(Struct, frozen=True, kw_only=True):
    """The state of a download in the engine's outbox."""

    is_known: bool  # It is False if the request has not reached the engine, or has ended with nothing to fetch.
    unfinished: tuple[str, ...]  # These names in it are still being written. An empty one stands for all of it.
