"""Sends a call again when the engine dies before it has answered, if that can do no harm."""

from functools import partial
from typing import TypeVar

from skytui.client.resuming import repeating
from skytui.client.stream import Opener, Stream
from skytui.model.operation import Ticket

T = TypeVar("T")
# A teardown that waited for the link for longer could come as a surprise, hours later.
LINK_PATIENCE = 60
# The commands ask these on the way to a teardown or a cancel.
_QUESTIONS = frozenset({"user_context", "clusters", "job", "jobs", "jobs_of", "managed_jobs", "pools", "pool_task"})
_TICKETED = frozenset({"down", "stop", "cancel", "set_autostop"})


def open_call(opener: Opener, method: str, item_type: type[T], arguments: dict[str, object]) -> Stream[T]:
    if method in _TICKETED:
        ask = partial(opener, "ticket", Ticket, cluster=arguments.pop("cluster"))
        arguments["ticket"] = repeating(ask, link_patience=0).result()
    send = partial(opener, method, item_type, **arguments)
    if method in _TICKETED or method == "cancel_managed":  # The id of a managed job is never used again.
        return repeating(send, link_patience=LINK_PATIENCE)
    return repeating(send, link_patience=0) if method in _QUESTIONS else send()
