"""Opens the app."""

import contextlib
import gc
from typing import TYPE_CHECKING

from skytui.client.calls import Client
from skytui.model.errors import LinkDown
from tui.state.feed import Feed

if TYPE_CHECKING:
    from skytui.client.remote.link import Link


def run(*, read_only: bool = False, remote: str | None = None) -> None:
    client = Client(remote=remote)
    if client.remote:
        _log_in(client.remote.link)
    feed = Feed(client)  # This comes first, so that the engine starts while Textual loads.
    try:
        gc.disable()  # Starting makes little garbage, and looking for it would delay the first frame.
        from tui.window import Window

        window = Window(client, feed, read_only=read_only)
        window.after_first_frame = _collect_from_now_on
        window.run()
    finally:
        feed.close()
    if window.return_code:
        raise SystemExit(window.return_code)
    if window.return_value:
        print(window.return_value)


def _log_in(link: "Link") -> None:
    """Log in while OpenSSH can still prompt on the terminal. If the host is unreachable, the app waits for it."""
    if not link.is_up():
        print(f"Connecting to {link.host}…", flush=True)
    link.may_ask = True
    with contextlib.suppress(LinkDown):
        link.connect().close()
    link.may_ask = False


def _collect_from_now_on() -> None:
    gc.freeze()
    gc.enable()
